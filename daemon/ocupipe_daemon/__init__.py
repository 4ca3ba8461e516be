"""The daemon. It is installed as a plugin that adds commands."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

import typer

from ocupipe import UsageError, hookimpl
from ocupipe.config import load_config
from ocupipe.console import ConfigOption, JsonOption, SchedulerOption, WorkersOption
from ocupipe_daemon.outbox_commands import outbox
from ocupipe_daemon.users import users

_Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")]
_Host = Annotated[
    str, typer.Option(metavar="ADDRESS", help="Where to listen. A network needs accounts, and TLS or a proxy.")
]
_Certificate = Annotated[Path | None, typer.Option(metavar="FILE", help="Serve over TLS with this PEM.")]
_Key = Annotated[Path | None, typer.Option(metavar="FILE", help="The certificate's key, if it has its own file.")]
_Proxy = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Answer only the proxy at this IP address, which does TLS.")
]
_LogFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Also log to this file, which is rotated.")]
_PORT, _HOST = 8642, "127.0.0.1"


def watch(
    once: Annotated[bool, typer.Option("--once", help="Record what is there now, then exit.")] = False,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    log_file: _LogFile = None,
    config: ConfigOption = None,
) -> None:
    """Watch the folders and record each file's outcome, until Ctrl-C or SIGTERM."""
    from ocupipe_daemon.logs import logging_to
    from ocupipe_daemon.service import run_daemon

    with logging_to(log_file):
        exit_status = run_daemon(config, once=once, workers=workers, scheduler=scheduler)
    raise typer.Exit(exit_status)


def status(as_json: JsonOption = False, config: ConfigOption = None) -> None:
    """Show the daemon's health. Exits with 1 if something needs attention."""
    from ocupipe_daemon.health import read_health, show_health

    health = read_health(load_config(config, required=True))
    show_health(health, as_json=as_json)
    raise typer.Exit(1 if health.problems else 0)


def serve(
    port: _Port = _PORT,
    host: _Host = _HOST,
    certificate: _Certificate = None,
    key: _Key = None,
    proxy: _Proxy = None,
    watching: Annotated[bool, typer.Option("--watch", help="Run the daemon too.")] = False,
    no_token: Annotated[bool, typer.Option("--no-token", help="With no accounts, let in anyone here.")] = False,
    log_file: _LogFile = None,
    config: ConfigOption = None,
) -> None:
    """Serve the pages on which visits are graded."""
    from ocupipe_daemon.logs import logging_to
    from ocupipe_daemon.web.exposure import Exposure
    from ocupipe_daemon.web.server import serve_pages

    exposure = Exposure(host, certificate, key, proxy)
    with logging_to(log_file):
        exit_status = serve_pages(config, exposure, port, with_token=not no_token, watching=watching)
    raise typer.Exit(exit_status)


def write_service_file(
    user: Annotated[str | None, typer.Option(metavar="NAME", help="The operating system's account to run as.")] = None,
    log_file: _LogFile = None,
    serving: Annotated[bool, typer.Option("--serve", help="Serve the pages too, with the options below.")] = False,
    port: _Port = _PORT,
    host: _Host = _HOST,
    certificate: _Certificate = None,
    key: _Key = None,
    proxy: _Proxy = None,
    config: ConfigOption = None,
) -> None:
    """Write the systemd unit or the Windows script that starts the daemon with the computer."""
    from ocupipe_daemon.startup import serving_arguments, write_startup_file
    from ocupipe_daemon.web.exposure import Exposure

    settings, exposure = load_config(config, required=True), Exposure(host, certificate, key, proxy)
    if not serving and (port, exposure) != (_PORT, Exposure(_HOST)):
        raise UsageError("--port, --host, --certificate, --key and --proxy are for the pages, so they need --serve")
    command = serving_arguments(settings, exposure, port) if serving else ["watch"]
    write_startup_file(settings, command, user, log_file)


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
    app.command("service")(write_service_file)
    app.add_typer(users, name="users")
