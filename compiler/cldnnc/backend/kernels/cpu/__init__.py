"""Kernels for CPUs: work-groups of one work-item, which keeps a tile of sums in vector registers."""
