"""The daemon. It is installed as a plugin that adds commands."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from ocupipe import hookimpl
from ocupipe.config import load_config
from ocupipe.console import ConfigOption, JsonOption, SchedulerOption, WorkersOption
from ocupipe_daemon.outbox_commands import outbox
from ocupipe_daemon.users import users


def watch(
    once: Annotated[bool, typer.Option("--once", help="Record what is there now, then exit.")] = False,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    config: ConfigOption = None,
) -> None:
    """Watch the folders and record each file's outcome, until Ctrl-C or SIGTERM."""
    from ocupipe_daemon.service import run_daemon

    raise typer.Exit(run_daemon(config, once=once, workers=workers, scheduler=scheduler))


def status(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Show the daemon's health. Exits with 1 if something needs attention."""
    from ocupipe_daemon.health import read_health, show_health

    health = read_health(load_config(config, required=True))
    show_health(health, as_json=as_json)
    raise typer.Exit(1 if health.problems else 0)


def serve(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8642,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Where to listen. A network needs accounts, and TLS or a proxy.")
    ] = "127.0.0.1",
    certificate: Annotated[Path | None, typer.Option(metavar="FILE", help="Serve over TLS with this PEM.")] = None,
    key: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The certificate's key, if it has its own file.")
    ] = None,
    proxy: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Answer only the proxy at this IP address, which does TLS.")
    ] = None,
    watching: Annotated[bool, typer.Option("--watch", help="Run the daemon too.")] = False,
    no_token: Annotated[bool, typer.Option("--no-token", help="With no accounts, let in anyone here.")] = False,
    config: ConfigOption = None,
) -> None:
    """Serve the pages on which visits are graded."""
    from ocupipe_daemon.web.exposure import Exposure
    from ocupipe_daemon.web.server import serve_pages

    exposure = Exposure(host, certificate, key, proxy)
    raise typer.Exit(serve_pages(config, exposure, port, with_token=not no_token, watching=watching))


def demo(
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="A new folder to work in; default: a temporary one.")
    ] = None,
    images: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Only write the tutorials' practice images into this new folder.")
    ] = None,
) -> None:
    """Start the daemon on a scratch folder, drop two images in, show what it stored, and fill a clinic to try."""
    from ocupipe_daemon.demonstration import demonstrate, write_images

    if images and out:
        raise typer.BadParameter("give --images or --out, not both")
    if images:
        write_images(images)
        return
    raise typer.Exit(demonstrate(out))


@hookimpl
def ocupipe_commands(app: typer.Typer) -> None:
    for command in (watch, status, outbox, serve, demo):
        app.command()(command)
    app.add_typer(users, name="users")
