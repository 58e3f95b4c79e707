"""The primitives, for building a `Topology` in Python. Each class is named after its JSON type."""

from cldnnc.frontends.topology.primitives import *  # noqa: F403
from cldnnc.frontends.topology.primitives import __all__ as __all__
