"""NVIDIA Nsight Compute: its reports, and the program itself."""
