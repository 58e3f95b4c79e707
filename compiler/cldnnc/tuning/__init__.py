"""Measures the variants of each kernel on a device, and keeps the fastest in a file."""
