"""Commands for setting up: write a config, check it, and list the plugins that it can name."""

from __future__ import annotations

from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any

import typer
from pydantic_core import to_jsonable_python

from ocupipe.cli.name_check import show_identities
from ocupipe.config import DEFAULT_FILE, load_config
from ocupipe.console import ConfigOption, JsonOption, open_catalogue, say, say_json
from ocupipe.errors import UsageError
from ocupipe.model.quantities import px_name
from ocupipe.plugin.base import Plugin
from ocupipe.plugin.checking import check_pipelines
from ocupipe.plugin.output import check_connections


def init(config: ConfigOption = None) -> None:
    """Write a commented config, and make the folders that it watches."""
    file = config or DEFAULT_FILE
    if file.exists():
        raise UsageError(f"{file} exists already; edit it, or name another file with --config")
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_bytes(files("ocupipe.config").joinpath("template.yaml").read_bytes())
    say(f"Wrote {file}. Start `ocupipe watch`, then drop images into:")
    for folder in load_config(file).folders:
        folder.path.mkdir(parents=True, exist_ok=True)
        say(f"  {folder.path}")


def check(
    names: Annotated[
        int, typer.Option(min=0, metavar="N", help="How many file names to show for each way that names are read.")
    ] = 20,
    config: ConfigOption = None,
) -> None:
    """Validate the config, run each of your own models once, and show how file names would be read."""
    from ocupipe.clinic.health import check_place

    settings = load_config(config, required=True)
    catalogue = open_catalogue(settings)
    for note in check_pipelines(catalogue):
        say(note)
    check_connections(settings, catalogue)
    check_place(settings.database)
    settings.check_links()
    for rule in catalogue.quantity_catalogue.rules:
        if not {rule.quantity, px_name(rule.quantity)} & catalogue.quantity_catalogue.quantities.keys():
            say(
                f"Warning: no plugin declares {rule.quantity}. Its flag is raised only if a plugin "
                "gives a measurement with exactly that name."
            )
    say(f"{settings.source.file} is valid.")
    for folder in settings.folders:
        pipelines = [*folder.pipeline, *(f"{name} (shadow)" for name in folder.shadow)]
        say(f"{folder.path} -> {', '.join(pipelines)}")
        show_identities(folder, names, catalogue.registry.identity)


def plugins(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """List the plugins, with their parameters' defaults."""
    for plugin in open_catalogue(load_config(config)).registry:
        parameters = _defaults(plugin)
        if as_json:
            say_json({"kind": plugin.kind, "name": plugin.name, "version": plugin.version, "parameters": parameters})
        else:
            listed = " ".join(name if value is None else f"{name}={value}" for name, value in parameters.items())
            say(f"{plugin.kind:<13}{plugin.name:<23}{plugin.version:<4}{listed}".rstrip())


def _defaults(plugin: type[Plugin]) -> dict[str, Any]:
    defaults = {}
    for name, field in plugin.model_fields.items():
        value = None if field.is_required() else field.get_default(call_default_factory=True)
        defaults[name] = value.name if isinstance(value, Plugin | Path) else to_jsonable_python(value, fallback=str)
    return defaults
