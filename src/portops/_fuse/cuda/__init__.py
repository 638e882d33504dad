"""The CUDA renderer. Only running a kernel needs CuPy."""
