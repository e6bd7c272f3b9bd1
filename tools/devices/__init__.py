"""Finds the GPUs of this machine, and one that nobody is using. It only looks: no process is ever stopped."""
