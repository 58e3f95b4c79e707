"""Runs many small kernels as one launch, where launching them would take longer than their work.

Work-groups draw tickets from a counter. Tickets are in an order of dependency, and a work-group waits only
for earlier tickets, which running work-groups hold. So it cannot deadlock, however few are resident.
"""
