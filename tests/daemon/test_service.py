"""The files that start the daemon with the computer, and the log file."""

import io
import json
import os
import shlex
import shutil
import subprocess
import sys

import pytest

from ocupipe import UsageError
from ocupipe.cli import build_app
from ocupipe.clinic import Clinic
from ocupipe.config import load_config
from ocupipe_daemon import logs
from ocupipe_daemon.startup import Startup
from support.clinic import Clinic as ScratchClinic
from support.images import cup_file
from support.network import needs

linux = pytest.mark.skipif(sys.platform != "linux", reason="systemd runs only on Linux")
ODD_FOLDER = "Dr O'Neill\u2019s 100% $HOME 眼科"
# Stand-ins for Task Scheduler's commands, which print their arguments.
PRINTING_COMMANDS = """
[Console]::OutputEncoding = [Text.UTF8Encoding]::new()
function New-ScheduledTaskAction { [Console]::WriteLine((ConvertTo-Json -Compress $args)) }
function New-ScheduledTaskSettingsSet { [Console]::WriteLine((ConvertTo-Json -Compress @($args | % { "$_" }))) }
function New-ScheduledTaskTrigger {}
function Register-ScheduledTask {}
function Start-ScheduledTask {}
function Get-Credential { [pscredential]::new('eyes', (ConvertTo-SecureString 'secret' -AsPlainText -Force)) }
. ./register-ocupipe.ps1
"""


@pytest.fixture
def site(tmp_path):
    (tmp_path / ODD_FOLDER).mkdir()
    return ScratchClinic(tmp_path / ODD_FOLDER)


def run(site, *arguments):
    build_app()([*map(str, arguments), "--config", str(site.root / "config.yaml")], standalone_mode=False)


@linux
@needs("systemd-analyze")
def test_systemd_accepts_the_unit_and_its_command_runs_from_any_folder(site, tmp_path):
    run(site, "service", "--log-file", site.root / "logs/daemon.log")
    unit = site.root / "ocupipe.service"
    checked = subprocess.run(["systemd-analyze", "verify", shutil.copy(unit, tmp_path)], capture_output=True, text=True)
    assert checked.returncode == 0
    assert "ocupipe.service" not in checked.stdout + checked.stderr

    settings = dict(line.split("=", 1) for line in unit.read_text("utf-8").splitlines() if "=" in line)
    assert settings["User"] == site.root.owner()
    command = shlex.split(settings["ExecStart"].replace("%%", "%").replace("$$", "$"))
    subprocess.run([*command, "--once"], cwd="/", check=True, capture_output=True)
    assert "watching 1 folder(s)" in (site.root / "logs/daemon.log").read_text("utf-8")


@pytest.mark.skipif(sys.platform != "win32", reason="the command writes the file for the system that it runs on")
def test_on_windows_the_task_logs_to_a_file_and_starts_on_battery_power(site):
    run(site, "service")
    content = (site.root / "register-ocupipe.ps1").read_bytes()
    assert content.startswith(b"\xef\xbb\xbf")
    for part in (f"-Execute '{sys.executable}'", '眼科\\logs\\ocupipe.log"', "-AllowStartIfOnBatteries"):
        assert part in content.decode()


@pytest.mark.skipif(not shutil.which("pwsh"), reason="PowerShell is not on the PATH")
def test_powershell_reads_the_paths_in_the_script_unchanged(tmp_path):
    folder, python = f"D:\\{ODD_FOLDER}", "C:\\Program Files\\Python\\python.exe"
    script = Startup(python, ["watch", "--config", f"{folder}\\config.yaml"], folder, "eyes").windows_script()
    (tmp_path / "register-ocupipe.ps1").write_text(script, "utf-8-sig")
    quiet = os.environ | {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
    printed = subprocess.check_output(["pwsh", "-NoProfile", "-Command", PRINTING_COMMANDS], cwd=tmp_path, env=quiet)
    action, settings = map(json.loads, printed.splitlines())
    assert action[1::2] == [python, f'watch --config "{folder}\\config.yaml"', folder]
    assert {"-AllowStartIfOnBatteries", "-DontStopIfGoingOnBatteries", "00:00:00"} <= set(settings)


def test_a_path_that_would_add_a_line_is_refused():
    startup = Startup("/usr/bin/python3", ["watch"], "/srv/one\ntwo", "eyes")
    for write in (startup.systemd_unit, startup.windows_script):
        with pytest.raises(UsageError, match="cannot be written"):
            write()


def test_the_pages_are_a_service_only_with_an_account(site, monkeypatch):
    with pytest.raises(UsageError, match="need --serve"):
        run(site, "service", "--port", 9000)
    with pytest.raises(UsageError, match="needs an account"):
        run(site, "service", "--serve")
    Clinic(load_config(site.root / "config.yaml"), create=True).close()
    monkeypatch.setattr(sys, "stdin", io.StringIO("a long enough password"))
    run(site, "users", "add", "ann", "--role", "admin", "--password-stdin")
    with pytest.raises(UsageError, match="needs TLS"):
        run(site, "service", "--serve", "--host", "0.0.0.0")
    run(site, "service", "--serve", "--port", 9000)
    (written,) = (*site.root.glob("*.service"), *site.root.glob("*.ps1"))
    assert "serve --watch --host 127.0.0.1 --port 9000" in written.read_text("utf-8").replace('"', "")


def test_the_log_file_has_the_lines_of_both_processes_and_names_no_patient(clinic):
    clinic.configure(outputs=[{"use": "folder", "path": "out", "when": "measured", "quiet_seconds": 0}])
    clinic.drop("7654321_OD.png", cup_file(1, 0.4))
    finished = clinic.command("watch", "--once", "--log-file", "logs/daemon.log")
    logged = (clinic.root / "logs/daemon.log").read_text("utf-8")
    assert (finished.returncode, logged) == (0, finished.stderr.replace("a plugin may print\n", ""))
    assert "capture 1 under quick: measured" in logged
    assert "delivery 1 to folder: sent" in logged
    assert "7654321" not in logged


@pytest.mark.parametrize(
    ("config", "file", "reason"),
    [("wokers: 1", "daemon.log", "wokers"), ("folders: [{path: in}]", "in/daemon.log", "is in a watched folder")],
)
def test_the_reason_why_the_daemon_does_not_start_is_in_the_log_file(clinic, config, file, reason):
    (clinic.root / "config.yaml").write_text(config)
    assert clinic.command("watch", "--log-file", file).returncode == 2
    assert reason in (clinic.root / file).read_text("utf-8")


def test_the_log_file_is_rotated_and_loses_no_line_while_a_viewer_has_it_open(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "_BYTES_PER_FILE", 100)
    file = tmp_path / "daemon.log"
    with logs.logging_to(file):
        for number in range(40):
            logs.log.error("line %d", number)
        with file.open():
            for number in range(40, 48):
                logs.log.error("line %d", number)
    oldest_first = [*sorted(tmp_path.glob("daemon.log.[0-9]"), reverse=True), file]
    numbers = [int(line.split()[-1]) for each in oldest_first for line in each.read_text().splitlines()]
    assert len(oldest_first) == 6
    assert numbers == list(range(numbers[0], 48))
    assert os.name != "posix" or file.stat().st_mode & 0o777 == 0o600


def test_piped_output_is_utf_8(clinic):
    clinic.drop("眼底.txt", b"notes")
    assert "眼底.txt" in clinic.command("run", "in", "--pipeline", "quick").stdout
    assert "眼底.jpg" in clinic.command("run", "眼底.jpg", "--pipeline", "quick").stderr
