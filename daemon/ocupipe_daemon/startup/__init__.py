"""Writes the file that starts the daemon with the computer: a systemd unit, or a script for Windows' Task Scheduler."""

from __future__ import annotations

import getpass
import os
import re
import shlex
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path
from string import Template

from ocupipe.clinic import Clinic
from ocupipe.clinic.accounts import any_account
from ocupipe.config import Config
from ocupipe.console import say
from ocupipe.errors import UsageError
from ocupipe_daemon.logs import check_log_file
from ocupipe_daemon.web.exposure import Exposure

_UNIT, _SCRIPT = "ocupipe.service", "register-ocupipe.ps1"


class _Template(Template):
    delimiter = "@"  # PowerShell needs the dollar sign


@dataclass(frozen=True)
class Startup:
    """What is to be started, where, and under which account."""

    python: str
    arguments: Sequence[str]
    folder: str
    user: str

    def systemd_unit(self) -> str:
        if re.search(r"""["'\\]""", self.python):
            raise UsageError(f"systemd cannot start {self.python}; install ocupipe at a path without quotes")
        # systemd expands variables in the arguments, but not in the program's path.
        words = [self.python, *(argument.replace("$", "$$") for argument in self.arguments)]
        command = " ".join('"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"' for word in words)
        values = {"user": self.user, "folder": f"{self.folder}/", "command": command}
        return _filled(_UNIT, {name: value.replace("%", "%%") for name, value in values.items()})

    def windows_script(self) -> str:
        values = vars(self) | {"arguments": subprocess.list2cmdline(self.arguments)}
        # PowerShell also takes typographic quotes for quotes. Each is escaped by doubling it.
        quoted = {name: "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", value) + "'" for name, value in values.items()}
        return _filled(_SCRIPT, quoted)


def _filled(template: str, values: dict[str, str]) -> str:
    for value in values.values():
        if re.search("[\0-\x1f\ud800-\udfff]", value):
            raise UsageError(f"{value!a} has a character that cannot be written in {template}; rename it")
    return _Template(files(__name__).joinpath(template).read_text("utf-8")).substitute(values)


def serving_arguments(config: Config, exposure: Exposure, port: int) -> list[str]:
    """Return the arguments that run the pages together with the daemon."""
    has_accounts = False
    if config.database.exists():
        with Clinic(config) as clinic:
            has_accounts = any_account(clinic)
    if not has_accounts:
        raise UsageError(
            "--serve needs an account, because nobody would see the link that a service prints; "
            "make one with `ocupipe users add NAME --role admin`"
        )
    exposure.check(has_accounts=True)
    arguments = ["serve", "--watch", "--host", exposure.host, "--port", str(port)]
    for option, file in (("--certificate", exposure.certificate), ("--key", exposure.key)):
        if file and not file.is_file():
            raise UsageError(f"there is no file {file} for {option}")
        if file:
            arguments += [option, os.path.abspath(file)]
    return [*arguments, "--proxy", exposure.proxy] if exposure.proxy else arguments


def write_startup_file(config: Config, command: Sequence[str], user: str | None, log_file: Path | None) -> None:
    """Write the file for this operating system beside the config, and say how to install it."""
    if sys.platform not in ("linux", "win32"):
        raise UsageError("ocupipe can write a start-up file only for Linux with systemd, or for Windows")
    assert config.source.file is not None
    on_windows = sys.platform == "win32"
    if on_windows:  # Task Scheduler discards a task's output
        log_file = log_file or config.base / "logs" / "ocupipe.log"
    # -P keeps the clinic's folder off the module path.
    arguments = ["-P", "-m", "ocupipe", *command, "--config", os.path.abspath(config.source.file)]
    if log_file:
        check_log_file(log_file, config)
        arguments += ["--log-file", os.path.abspath(log_file)]
    startup = Startup(sys.executable, arguments, str(config.base), user or _default_user(config))
    file = config.base / (_SCRIPT if on_windows else _UNIT)
    if on_windows:
        # Without a byte order mark, Windows PowerShell would read the file in the ANSI code page.
        file.write_text(startup.windows_script(), "utf-8-sig")
        say(f"Wrote {file}. To install it, run this as an administrator:")
        say(f'  powershell -ExecutionPolicy Bypass -File "{file}"')
    else:
        file.write_text(startup.systemd_unit(), "utf-8")
        say(f"Wrote {file}, which runs as the user {startup.user}. To install it, run:")
        say(f"  sudo cp {shlex.quote(str(file))} /etc/systemd/system/")
        say("  sudo systemctl daemon-reload")
        say("  sudo systemctl enable --now ocupipe")


def _default_user(config: Config) -> str:
    """On Linux only its owner can read the database, even if this command runs under sudo."""
    if sys.platform == "win32":
        return getpass.getuser()
    owned = config.database if config.database.exists() else config.base
    try:
        return owned.owner()
    except KeyError:  # a user without a name
        return str(owned.stat().st_uid)
