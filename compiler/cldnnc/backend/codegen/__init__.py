"""Turns expressions and templates into OpenCL C. The C itself is spelled in `templates/` alone."""
