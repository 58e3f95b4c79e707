"""The topology front end: clDNN's primitives, from JSON or from Python."""

from cldnnc.frontends.topology import primitives
from cldnnc.frontends.topology.schema import json_schema
from cldnnc.frontends.topology.source import read
from cldnnc.frontends.topology.topology import Topology

__all__ = ["Topology", "json_schema", "primitives", "read"]
