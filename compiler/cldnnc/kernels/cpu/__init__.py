"""Kernels for CPUs: work-groups of one work-item, which keeps a tile of sums in vector registers."""

from __future__ import annotations

from collections.abc import Iterator

from cldnnc.ir.graph import Node
from cldnnc.kernels.cpu.gemm import gemm_candidates
from cldnnc.kernels.cpu.product import as_product
from cldnnc.kernels.cpu.winograd import winograd_candidates
from cldnnc.kernels.site import Candidate, Site


def cpu_candidates(node: Node, site: Site) -> Iterator[Candidate]:
    if site.target.kind != "cpu":
        return
    if product := as_product(node):
        yield from gemm_candidates(product, site)
        yield from winograd_candidates(product, site)
