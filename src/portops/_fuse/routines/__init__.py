"""The CPU's own code for ops that would otherwise be library calls between kernels.

It runs on the kernels' threads, so that a program does not wake those of BLAS to compete with
them. Sizes and strides are read at run time, so little has to be compiled.
"""
