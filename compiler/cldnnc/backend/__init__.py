"""A graph and a target in, a plan out. `pipeline` has the steps in order."""
