"""Adapters: how to make a target from one kind of project, and what its worktrees need."""
