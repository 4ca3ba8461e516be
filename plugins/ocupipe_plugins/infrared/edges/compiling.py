"""Numba, with its cache where there is somewhere to keep one."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

from numba import njit

_Function = TypeVar("_Function", bound=Callable[..., Any])


def compiled(*, fastmath: bool = False) -> Callable[[_Function], _Function]:
    def decorate(function: _Function) -> _Function:
        dispatcher: Any = njit(fastmath=fastmath)(function)
        with suppress(RuntimeError):  # a service's account may write neither to the installation nor to a home
            dispatcher.enable_caching()
        return cast("_Function", dispatcher)

    return decorate
