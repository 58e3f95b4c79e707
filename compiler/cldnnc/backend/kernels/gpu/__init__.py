"""Tuned kernels for GPUs: local-memory tiles for any vendor, and tensor cores."""
