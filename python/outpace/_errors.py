import threading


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


# By the C API's outpace_status. The last is a cancellation, which only an abandoned build ends in.
BY_STATUS: dict[int, type[Error]] = {
    1: InvalidModelError,
    2: UnsupportedError,
    3: BadInputError,
    4: DeviceError,
    5: InternalError,
    6: Error,
}

_last_failure = threading.local()


class OperatorFailure(Exception):
    """Takes an operator's exception into the library as text, and keeps it for when the text comes back."""

    def __init__(self, cause: BaseException) -> None:
        text = str(cause) if isinstance(cause, Error) else f"{type(cause).__name__}: {cause}"
        text = text.encode(errors="replace").decode().replace("\0", " ")
        super().__init__(text)
        self.status = 2 if isinstance(cause, NotImplementedError) else 3
        _last_failure.text_and_cause = text, cause


def exception_for(status: int, message: str) -> BaseException:
    error = BY_STATUS[status](message)
    text, cause = vars(_last_failure).pop("text_and_cause", ("", None))
    if cause is None or text not in message:
        return error
    error.__cause__ = cause
    return error if isinstance(cause, Exception) else cause  # Ctrl-C stays what it is
