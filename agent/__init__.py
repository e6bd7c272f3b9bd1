"""The command line, the loop, and the proposers that drive it."""
