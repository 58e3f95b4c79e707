"""Writes chosen kernels and planned memory down as the data that the runtime replays."""
