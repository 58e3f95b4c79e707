"""`--state`: from a model that is passed its state to a graph that keeps it."""
