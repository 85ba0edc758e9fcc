"""Methods that share a signature."""

import inspect
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

P = ParamSpec("P")
R = TypeVar("R")


def method(form: Callable[Concatenate[str, P], R], name: str) -> Callable[P, R]:
    """`form` takes the method's name, and then the method's own parameters."""

    def bound(*args: P.args, **keywords: P.kwargs) -> R:
        return form(name, *args, **keywords)

    signature = inspect.signature(form)
    parameters = list(signature.parameters.values())[1:]
    bound.__dict__["__signature__"] = signature.replace(parameters=parameters)
    bound.__name__ = bound.__qualname__ = name
    bound.__doc__ = form.__doc__ or f"Applies sednn's op `{name}` to each element."
    return bound
