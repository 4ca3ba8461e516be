"""The whole loop in a real daemon, and what a person sees of it."""

import json
import os

import psutil
import pytest
from pynetdicom import AE

from ocupipe import Unreachable, UsageError
from ocupipe.cli import build_app
from ocupipe_daemon import alarm
from ocupipe_daemon.web import app as web
from support.clinic import eventually, json_lines
from support.images import cup_file
from support.network import Office, Recorder, dataset_of, free_port, photograph
from support.pages import words
from support.scripted_server import Answer, ScriptedServer

STRANGERS_OUTPUTS = """
import time
from ocupipe import Output, TryLater, hookimpl

class Stuck(Output):
    name = "stuck"

    def deliver(self, message):
        time.sleep(600)

class Mute(Output):
    name = "mute"

    def deliver(self, message):
        with open("tries", "a") as tries:
            if tries.tell() == 1:
                time.sleep(2.1)  # meanwhile the first one's pause ends
            tries.write(message.patient)
        raise TryLater("no answer")

@hookimpl
def ocupipe_plugins():
    return [Stuck, Mute]
"""
NOTE_SOCKETS = """
import sys
sys.addaudithook(lambda event, _: event.startswith("socket.") and print(event, file=sys.stderr))
"""


def push(port, *files):
    entity, datasets = AE("CAMERA1"), [dataset_of(each) for each in files]
    entity.add_requested_context(datasets[0].SOPClassUID, datasets[0].file_meta.TransferSyntaxUID)
    association = entity.associate("127.0.0.1", port, ae_title="OCUPIPE")
    assert [association.send_c_store(each).Status for each in datasets] == [0] * len(files)
    association.release()


def test_an_image_comes_in_and_its_report_goes_out_past_a_stuck_output_an_outage_and_a_kill(clinic):
    port = free_port()
    (clinic.root / "plugins/stuck.py").write_text(STRANGERS_OUTPUTS)
    with ScriptedServer() as record, ScriptedServer() as pager:
        secrets = {"TOKEN": "s3cret-token", "PAGER": f"json://127.0.0.1:{pager.server_port}/s3cret-path"}
        at_once = {"when": "measured", "quiet_seconds": 0}
        clinic.configure(
            folders=[],
            receivers=[{"port": port, "callers": {"CAMERA1": "Room 1"}, "pipeline": "quick"}],
            outputs=[
                {"use": "stuck", **at_once},
                {"use": "fhir", "url": record.url, "token": {"env": "TOKEN"}, "attach_pdf": False, **at_once},
                {"use": "notify", "url": {"env": "PAGER"}},
            ],
        )
        record.answers += [Answer(None)] * 1000
        daemon = clinic.start(env=os.environ | secrets)
        push(port, photograph(1, 0.8, patient="P7654321"))
        eventually(lambda: "to fhir will be tried again" in clinic.logged() and pager.posts)
        push(port, photograph(2, patient="P7654322"))
        eventually(lambda: clinic.seen("status") == [("measured",)] * 2)
        status = clinic.command("status")
        assert (status.returncode, "caller CAMERA1 (Room 1)" in status.stdout) == (1, True)
        assert "UNHEALTHY: output fhir: 2 waiting" in status.stdout

        children = psutil.Process(daemon.pid).children()
        daemon.kill()
        eventually(lambda: not any(each.is_running() and each.status() != "zombie" for each in children))
        alerts = [json.loads(body)["message"] for _, body in pager.posts]
        assert alerts[0] == "1 flagged visit(s) await review.\nhttp://127.0.0.1:8642/"
        assert alerts[-1].startswith("The daemon has stopped unexpectedly.")

        record.answers.clear()
        tried = len(record.posts)
        config = (clinic.root / "config.yaml").read_text()
        (clinic.root / "config.yaml").write_text(config.replace("use: stuck", "use: folder\n  path: out"))
        finished = clinic.command("watch", "--once", env=os.environ | secrets)
    # The removed output still needs its two reports, so they count as failed.
    assert (finished.returncode, "output stuck: 0 wait, 2 failed" in finished.stderr) == (1, True), finished.stderr
    assert len(record.posts) == tried + 2
    assert len({body for _, body in record.posts}) == 2
    assert json_lines(clinic.command("outbox", "--json", "--output", "fhir")) == []
    said = clinic.logged() + finished.stderr + status.stdout + str(alerts)
    assert not any(private in said for private in ("s3cret", "P765432", "ller9", "Zo"))


def test_watching_once_tries_each_report_once_and_fails_if_any_has_not_arrived(clinic):
    (clinic.root / "plugins/mute.py").write_text(STRANGERS_OUTPUTS)
    clinic.configure(outputs=[{"use": "mute", "when": "measured"}])
    for patient in (1, 2):
        clinic.drop(f"{patient}_OD.png", cup_file(patient, 0.4))
    finished = clinic.command("watch", "--once")
    assert (finished.returncode, "output mute: 2 wait, 0 failed" in finished.stderr) == (1, True)
    assert sorted((clinic.root / "tries").read_text()) == ["1", "2"]


def test_with_nothing_configured_no_socket_is_opened(clinic):
    daemon = psutil.Process(clinic.start(NOTE_SOCKETS).pid)
    clinic.drop("1_OD.png", cup_file(1, 0.8))
    eventually(lambda: clinic.seen("status") == [("measured",)])
    assert [each for process in (daemon, *daemon.children()) for each in process.net_connections("inet")] == []
    assert "socket.connect" not in clinic.logged()
    assert "socket.bind" not in clinic.logged()


def test_a_failure_is_shown_and_the_commands_list_retry_and_send(tmp_path, capsys):
    office, app = Office(tmp_path), build_app()

    def run(*arguments):
        app([*arguments, "--config", str(tmp_path / "config.yaml")], standalone_mode=False)
        return capsys.readouterr().out

    office.drop("0819_20260301_OD.png", cup_file(1, 0.4))
    with ScriptedServer() as server:
        office.configure(outputs=[{"use": "fhir", "url": server.url, "when": "measured", "attach_pdf": False}])
        with pytest.raises(UsageError, match="say what to send"):
            run("outbox", "send")
        assert "1 more visit(s)" in run("outbox", "send", "--output", "fhir", "--since", "2026-01-01")
        server.answers.append(Answer(422))
        office.send()
        assert "output fhir: 1 failed (the server answered 422)" in run("status")
        page = words(web.build_app(office.clinic, None).test_client().get("/health"))
        assert all(said in page for said in ("fhir 0 0 0 1 0", "the server answered 422")), page
        (row,) = map(json.loads, run("outbox", "--json").splitlines())
        assert (row["state"], row["patient"], row["edition"]) == ("failed", "0819", 1)
        with pytest.raises(UsageError, match="takes no --patient"):
            run("outbox", "retry", "--patient", "0819")
        assert "try 1 delivery" in run("outbox", "retry", str(row["id"]))
        office.send()
    assert "output fhir: 1 sent, 0 waiting, 0 held, 0 failed" in run("status")
    assert (run("outbox"), "sent" in run("outbox", "--all")) == ("(no rows)\n", True)
    office.stop()


def test_lasting_trouble_is_notified_once_and_again_if_it_grows_or_returns(monkeypatch):
    out, counts = Recorder(), [1, 0, 1, 1, 1, 1, 1, 2, 2, 2, 0, 0, 0, 1, 1, 1]
    out.failures, moments = [Unreachable("down")], []
    monkeypatch.setattr(alarm, "read_problems", lambda _: ["in/0819"] * counts[len(moments)])
    watching = alarm.Alarm(None, out, lambda: 20 * len(moments))
    for _ in counts:
        watching.step()
        moments.append(len(out.arrived))
    assert moments == [0, 0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2, 2, 2, 3]
    assert not any("0819" in each.text for each in out.arrived)
