"""Decides where the elements of every tensor lie: in which buffer, and in which order."""
