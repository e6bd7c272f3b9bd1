"""What happens to a run's accepted patches afterwards: review, shrinking, re-verifying and export."""
