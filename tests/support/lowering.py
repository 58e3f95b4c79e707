"""A model as `cldnnc.compile` lowers it, for tests that go on from there."""

from cldnnc.api.lowering import lower
from cldnnc.api.request import checked_request


def prepare(*arguments, **settings):
    return lower(checked_request(*arguments, **settings))
