"""The exceptions that scripts for cudnn-frontend catch."""

from sednn.errors import InvalidArgumentError, UnsupportedError

cudnnGraphNotSupportedError = UnsupportedError


class UsageError(InvalidArgumentError, RuntimeError):
    """A call breaks a rule of the API.

    cudnn-frontend raises `ValueError` for some and `RuntimeError` for others, so this
    is both.
    """
