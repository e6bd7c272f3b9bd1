"""A search over the integers in a kernel's source. It needs no model."""
