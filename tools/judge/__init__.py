"""The judge: an accepted patch is right wherever the original was, and faster when someone else measures it."""
