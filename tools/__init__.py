"""What a proposer can do to a target, and the judge that decides what is kept."""
