"""What all kernels stand on: compiling, calling, memory, vectors and threads."""
