"""The exceptions that carry the library's messages."""


class Error(Exception):
    """Any failure in sednn."""


class InvalidArgumentError(Error, ValueError):
    """The input breaks a rule, which the message names."""


class UnsupportedError(Error):
    """The input is valid, but the options, filters or chosen plan rule it out."""


class OutOfMemoryError(Error, MemoryError):
    """The device or the allocator has too little memory."""
