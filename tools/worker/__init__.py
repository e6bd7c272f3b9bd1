"""The only code that imports a target. It runs under the target's Python (3.10+), with torch and nothing else."""
