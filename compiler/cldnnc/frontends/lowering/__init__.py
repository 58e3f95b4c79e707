"""Tensor operations that more than one front end needs, as short compositions of the core operations."""
