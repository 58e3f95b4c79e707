"""Golden outputs: inputs, what the unoptimised graph makes of them, and how close a device must come."""
