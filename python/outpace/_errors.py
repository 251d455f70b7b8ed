class Error(Exception):
    """Any failure that Outpace reports. Its message names the cause and, where there is one, the remedy."""


class InvalidModelError(Error, ValueError):
    """The model breaks ONNX's rules, or is not a model."""


class UnsupportedError(Error, NotImplementedError):
    """The model is valid, but beyond what Outpace implements."""


class BadInputError(Error, ValueError):
    """A tensor, path or option does not fit."""


class DeviceError(Error, RuntimeError):
    """The GPU, its libraries, memory or the file system failed."""


class InternalError(Error, RuntimeError):
    """A bug in Outpace."""


# By outpace_status. Only a build that nobody waits for any longer is cancelled.
BY_STATUS: dict[int, type[Error]] = {
    1: InvalidModelError,
    2: UnsupportedError,
    3: BadInputError,
    4: DeviceError,
    5: InternalError,
    6: Error,
}
