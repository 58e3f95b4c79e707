"""Builds the kernels of CPU targets to machine code."""
