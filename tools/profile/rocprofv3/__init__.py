"""rocprofv3's kernel statistics and traces."""
