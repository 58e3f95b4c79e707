"""The kernels of each operation: a simple one, and tuned candidates among which `selection` chooses."""
