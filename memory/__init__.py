"""What Ratchet remembers: the record types, the SQLite store, and the search over it."""
