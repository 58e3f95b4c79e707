"""Runs plans from their own machine code, with no driver."""
