"""Everything the runtime raises."""


class Error(Exception):
    """The base of the runtime's errors. Raised itself when calls come in the wrong order."""


class BundleError(Error):
    """The bundle is missing, damaged, too new, inconsistent, or not the one that `digest` names."""


class InputError(Error):
    """An array's name, shape or type does not fit the model, or an index lies outside its tensor."""


class RangeError(InputError):
    """A value overflowed storage that the compiler narrowed."""


class DeviceError(Error):
    """No fitting or working device, a failed build, launch or self-test, no memory, a timeout, or a fork."""
