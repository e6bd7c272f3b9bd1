#!/bin/sh
# Builds for the GPU in this machine: with hipcc under ROCm, and otherwise with nvcc.
set -e
if command -v hipcc >/dev/null; then
    hipcc -O3 --offload-arch=native -shared -fPIC row_norm.hip -o librow_norm.so
else
    nvcc -O3 -arch=native -shared -Xcompiler -fPIC -x cu row_norm.hip -o librow_norm.so
fi
