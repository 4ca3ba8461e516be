"""Every hook that a plugin module can implement. Mark each implementation with `@ocupipe.hookimpl`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import pluggy

if TYPE_CHECKING:
    import typer

    from ocupipe.plugin.base import Plugin
    from ocupipe.plugin.kinds import Kind

hookspec = pluggy.HookspecMarker("ocupipe")
hookimpl = pluggy.HookimplMarker("ocupipe")
"""The decorator that marks a function of a plugin module as the implementation of the hook with its name."""


@hookspec
def ocupipe_plugins() -> Iterable[type[Plugin]]:  # type: ignore[empty-body]
    """Return plugin classes of any kind. Import numerical libraries inside their methods, not above them."""


@hookspec
def ocupipe_kinds() -> Iterable[Kind]:  # type: ignore[empty-body]
    """Return new kinds of stage, which methods can then name with `Stage` and any module can register plugins of."""


@hookspec
def ocupipe_pipelines() -> Mapping[str, Mapping[str, Any]]:  # type: ignore[empty-body]
    """Return ready-made pipelines by name, each written as it would be under `pipelines` in the config."""


@hookspec
def ocupipe_commands(app: typer.Typer) -> None:
    """Add commands to `app`. Only installed packages can, because the config has not been read yet."""
