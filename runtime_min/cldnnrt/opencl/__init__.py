"""Runs plans through an OpenCL driver. Only this package imports pyopencl."""
