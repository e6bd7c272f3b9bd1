"""Tries the judge itself, with cheats, honest rewrites, no-op patches and gains of a known size."""
