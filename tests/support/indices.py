"""The values of an index, worked out apart from the reference."""

import numpy as np

from cldnnc.ir.index import Clamped, Quotient, Var


def values_of(index, shape):
    """At each point of `shape`, whose axes are the variables `i0, i1, ...`."""
    total = np.full(shape, index.constant)
    for atom, factor in index.terms.items():
        if isinstance(atom, Var):
            term = np.indices(shape)[int(atom.name[1:])]
        elif isinstance(atom, Clamped):
            term = np.clip(values_of(atom.of, shape), 0, atom.extent - 1)
        else:
            term = np.divmod(values_of(atom.of, shape), atom.by)[0 if isinstance(atom, Quotient) else 1]
        total = total + term * factor
    return total
