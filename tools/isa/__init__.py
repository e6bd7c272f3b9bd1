"""The machine code of AMD kernels: compiled with or without a GPU, read, and compared."""
