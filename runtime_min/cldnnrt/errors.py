"""Everything the runtime raises."""


class Error(Exception):
    """The base of the runtime's errors. Raised itself when calls come in the wrong order."""


class BundleError(Error):
    """The bundle is missing, damaged, too new or inconsistent."""


class InputError(Error):
    """An array's name, shape or type does not fit the model, or an index lies outside its tensor."""


class RangeError(InputError):
    """A value overflowed storage that the compiler narrowed."""


class DeviceError(Error):
    """There is no device that can run the bundle, or the device failed."""
