"""From profiler evidence to a diagnosis."""
