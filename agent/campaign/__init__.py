"""Many targets under one budget. Each gets an ordinary run, in a process of its own, on one device at a time."""
