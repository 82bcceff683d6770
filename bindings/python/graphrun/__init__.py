"""Trains ONNX models and op graphs on any number of devices. docs/python.md describes it."""

import importlib
from typing import TYPE_CHECKING

from graphrun._export import export

if TYPE_CHECKING:
    from graphrun._core import Cancelled, Error, InputError, NumericsError, RunError
    from graphrun._events import Event
    from graphrun._session import Session

__all__ = [
    "Cancelled",
    "Error",
    "Event",
    "InputError",
    "NumericsError",
    "RunError",
    "Session",
    "export",
]


# The engine is loaded on first use, so `export` also works on a machine that it is not built for.
def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'graphrun' has no attribute {name!r}")
    home = {"Event": "_events", "Session": "_session"}.get(name, "_core")
    return getattr(importlib.import_module(f"graphrun.{home}"), name)


def __dir__() -> list[str]:
    return __all__
