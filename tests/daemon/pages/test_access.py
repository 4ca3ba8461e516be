"""Who may open the pages, from where and for how long, and the trail that they leave."""

import http.client
import re
import socket
import ssl
import subprocess
import sys
import time
from datetime import date, timedelta
from urllib.parse import urlsplit

import psutil
import pytest
import trustme
from typer.testing import CliRunner

from ocupipe import UsageError
from ocupipe.cli import build_app as build_commands
from ocupipe.clinic.erasing import forget
from ocupipe.clinic.reporting import export, write_report
from ocupipe.model.filters import Filters
from ocupipe_daemon.web import throttle
from ocupipe_daemon.web.app import build_app
from ocupipe_daemon.web.exposure import Exposure
from ocupipe_daemon.web.server import listening, serve_pages
from support.clinic import eventually
from support.images import cup_file
from support.pages import GROWN, PASSWORD, VISIT, hidden_fields, signed_in, submit, words

RESULT = "/capture/3/quick"
# The least role that each route admits.
ROUTES = {
    "viewer": [
        *("GET /", "GET /next", "GET /health", "GET /heartbeat", f"GET {VISIT}", "GET /capture/3"),
        *(f"GET {RESULT}{end}" for end in ("", "/image.jpg", "/close-up.jpg", "/files/overlay")),
        *(f"GET /patient{end}?id=0819" for end in ("", "/fundus.png", "/report.pdf")),
        *("GET /finished", "GET /followups", "GET /outbox", "GET /patients", "GET /dashboard"),
        *("GET /dashboard/images.png", "GET /password", "POST /password", "POST /sign-out"),
    ],
    "grader": [
        f"POST {VISIT}",
        f"POST {RESULT}",
        f"POST {RESULT}/figures",
        f"POST {RESULT}/destination",
        "POST /followups",
    ],
    "admin": ["GET /accounts", "POST /accounts", "GET /audit", "POST /outbox"],
}


def test_the_table_of_routes_is_whole(app):
    match = app.url_map.bind("localhost").match
    routes = [route.partition("?")[0].split() for listed in ROUTES.values() for route in listed]
    tried = {(method, match(path, method, return_rule=True)[0].rule) for method, path in routes}
    every = {(method, rule.rule) for rule in app.url_map.iter_rules() for method in rule.methods & {"GET", "POST"}}
    assert {rule for _, rule in every - tried} == {"/sign-in", "/static/<path:filename>"}


@pytest.mark.parametrize(("name", "roles"), [(None, 0), ("Vic", 1), ("Ann", 2), ("Ada", 3)])
def test_every_route_admits_its_roles_and_no_others(app, name, roles):
    client = signed_in(app, name) if name else app.test_client()
    form = hidden_fields(client.get("/password"))
    routes = [(route, place < roles) for place, listed in enumerate(ROUTES.values()) for route in listed]
    for route, admitted in sorted(routes, key=lambda each: each[0] == "POST /sign-out"):
        method, path = route.split()
        answer = client.open(path, method=method, data=form if method == "POST" else None)
        wanted = ({200, 303} if method == "GET" else {200, 303, 400, 404, 409}) if admitted else {403 if name else 401}
        assert answer.status_code in wanted, route
        assert admitted or "0.66" not in answer.text


def test_a_route_that_names_no_role_admits_nobody(app):
    app.get("/forgotten")(lambda: "secret")
    assert signed_in(app, "Ada").get("/forgotten").status_code == 403


def test_the_token_is_for_a_clinic_without_accounts(ward):
    ward.without_accounts()
    client = build_app(ward.clinic, "the-token").test_client()
    for path in ("/", "/?token=wrong", "/?token=é", "/health", RESULT, f"{RESULT}/image.jpg"):
        assert client.get(path).status_code == 401
    assert client.get(f"{VISIT}&token=the-token").location == VISIT
    assert "needs your name" in words(submit(client, RESULT, action="accept", reviewer=" "))
    submit(client, RESULT, action="accept", reviewer="Dr A")
    assert ward.result(GROWN).verdict.reviewer == "Dr A"

    ward.accounts.add("Eve", "viewer", PASSWORD)
    assert {client.get(path).status_code for path in ("/", "/?token=the-token")} == {401}
    ward.accounts.remove("Eve")
    assert client.get("/?token=the-token").status_code == 401


def test_another_host_name_is_refused_even_without_a_token(ward):
    ward.without_accounts()
    client = build_app(ward.clinic, None).test_client()
    hosts = ("127.0.0.1:8642", "localhost", "[::1]:1", "rebound.example", "localhost.example")
    assert [client.get("/", headers={"Host": host}).status_code for host in hosts] == [200, 200, 200, 400, 400]


def test_a_form_from_elsewhere_changes_nothing_and_a_review_carries_its_account(ann, ward):
    good = hidden_fields(ann.get(RESULT)) | {"action": "accept", "reviewer": "Bob"}
    assert ann.post(RESULT, data=good | {"csrf": "guess"}).status_code == 403
    assert ann.post(RESULT, data=good, headers={"Origin": "http://localhost:9"}).status_code == 403
    assert ward.result(GROWN).review is None
    assert ann.post(RESULT, data=good).status_code == 303
    assert ward.rows("SELECT reviewer, name FROM reviews JOIN accounts a ON a.id = account_id") == [("Ann", "Ann")]


@pytest.mark.parametrize(("place", "reached"), [(VISIT, VISIT), ("//elsewhere.example", "/"), ("/\\x", "/")])
def test_signing_in_leads_back_to_the_place_but_never_elsewhere(app, place, reached):
    client = app.test_client()
    asked = hidden_fields(client.get(VISIT))
    assert asked["next"] == VISIT
    assert client.post("/sign-in", data=asked | {"name": "Ann", "password": PASSWORD, "csrf": "old"}).status_code == 403
    assert (
        client.post("/sign-in", data=asked | {"name": " ann", "password": PASSWORD, "next": place}).location == reached
    )


@pytest.mark.parametrize(
    "end",
    [
        lambda ward, client: submit(client, "/sign-out", client.get("/")),
        lambda ward, client: ward.accounts.set_password("Ann", "another password"),
        lambda ward, client: (ward.accounts.remove("Ann"), ward.accounts.add("Ann", "grader", PASSWORD)),
    ],
    ids=["sign-out", "new password", "removal"],
)
def test_a_login_survives_a_restart_and_once_ended_its_cookie_is_worthless(ward, ann, end):
    copy = build_app(ward.clinic, None).test_client()
    copy.set_cookie("ocupipe-0", ann.get_cookie("ocupipe-0").value)
    assert copy.get("/").status_code == 200
    end(ward, ann)
    assert copy.get("/").status_code == 401


def test_a_login_ends_on_idleness_whatever_its_pages_fetch_by_themselves(ward, ann):
    def after_twenty_minutes(path, **headers):
        with ward.clinic.database.writing() as connection:
            connection.exec_driver_sql("UPDATE logins SET active_at = active_at - 1200")
        return ann.get(path, headers=headers).status_code

    assert [after_twenty_minutes("/") for _ in range(3)] == [200] * 3
    assert [after_twenty_minutes("/heartbeat?active") for _ in range(2)] == [200] * 2  # the user is typing
    assert after_twenty_minutes("/heartbeat") == 200
    assert (
        ann.get("/", headers={"X-Background": "1"}).status_code == ann.get(f"{RESULT}/close-up.jpg").status_code == 200
    )
    assert after_twenty_minutes("/") == 401


def test_wrong_passwords_are_throttled_and_reveal_nothing_of_who_has_an_account(app, ward, monkeypatch):
    clock, client = [time.monotonic()], app.test_client()
    monkeypatch.setattr(throttle, "time", type("Clock", (), {"monotonic": lambda: clock[0]}))

    def attempt(name, password="a wrong guess"):
        return submit(client, "/sign-in", name=name, password=password).status_code

    for name in ("Ann", "hunter2"):
        assert [attempt(name) for _ in range(6)] == [401] * 5 + [429]
    assert attempt("ANN", PASSWORD) == 429
    clock[0] += 16
    assert (attempt("Ann"), attempt("Ann", PASSWORD)) == (401, 429)
    clock[0] += 31
    assert attempt("Ann", PASSWORD) == 200
    assert "hunter2" not in str(ward.rows("SELECT * FROM audit"))


def test_one_address_cannot_try_name_after_name():
    wait = throttle.LoginThrottle().seconds_to_wait
    assert [wait(throttle.Attempt(f"name {n}", "here")) > 0 for n in range(22)] == [False] * 20 + [True] * 2
    assert wait(throttle.Attempt("name 21", "there")) == 0


def test_a_new_password_ends_the_throttle_for_its_account(app, ward):
    client = app.test_client()
    assert [submit(client, "/sign-in", name="Ann", password="wrong").status_code for _ in range(6)][-1] == 429
    ward.accounts.set_password("Ann", "a new password")
    signed_in(app, "Ann", "a new password")


def run_users(ward, *arguments, password=None):
    command = ["users", *arguments, "--config", str(ward.root / "config.yaml")]
    return CliRunner().invoke(build_commands(), command, input=password, catch_exceptions=False)


def test_the_clinic_is_not_left_without_an_admin_unnoticed(ward):
    for arguments in (("remove", "Ada"), ("role", "Ada", "grader")):
        with pytest.raises(UsageError, match="Ada is the only admin"):
            run_users(ward, *arguments)
    assert [run_users(ward, "remove", name).stderr for name in ("Vic", "Ann", "Bob")] == [""] * 3
    assert "no account is left" in run_users(ward, "remove", "Ada").stderr
    assert "no account is an admin" in run_users(ward, "add", "Cy", "--password-stdin", password=PASSWORD).stderr


def test_the_users_command_keeps_only_a_hash(ward, app):
    def users(*arguments, password=None):
        return run_users(ward, *arguments, password=password).stdout

    users("add", "Zoë", "--role", "grader", "--password-stdin", password="a pässword \r\n")
    client = signed_in(app, "ZOË", "a pässword ")
    assert ward.rows("SELECT password_hash LIKE '$argon2id$%' FROM accounts WHERE name = 'Zoë'") == [(1,)]
    users("role", "zoë", "viewer")
    assert submit(client, RESULT, action="accept").status_code == 403
    users("remove", "Bob")
    assert users("list").split()[2:] == ["Ada", "admin", "Ann", "grader", "Vic", "viewer", "Zoë", "viewer"]
    for arguments, password, phrase in (
        (("add", "ann", "--password-stdin"), PASSWORD, "already"),
        (("add", "Cy", "--password-stdin"), "short", "from 8"),
        (("add", "Cy", "--role", "grade", "--password-stdin"), PASSWORD, "did you mean 'grader'"),
        (("add", "Cy"), PASSWORD, "--password-stdin"),
        (("remove", "Bob"), None, "unknown account"),
    ):
        with pytest.raises(UsageError, match=phrase):
            users(*arguments, password=password)


def test_an_admin_manages_the_others_and_everyone_their_own_password(app, ann):
    ada = signed_in(app, "Ada")
    assert submit(ada, "/accounts", action="remove", name="ada").status_code == 400
    refused = submit(ada, "/accounts", action="add", name="ann", role="viewer", password=PASSWORD)
    assert re.search(r'value="ann" required.*?<option selected>(\w+)', refused.text, re.DOTALL)[1] == "viewer"
    assert "Cy" in words(submit(ada, "/accounts", action="add", name="Cy", role="viewer", password=PASSWORD))
    submit(ada, "/accounts", action="remove", name="Ann")
    assert ann.get("/").status_code == 401
    cy, new = signed_in(app, "Cy"), {"new": "battery staple", "again": "battery staple"}
    assert submit(cy, "/password", password="not it", **new).status_code == 400
    assert submit(cy, "/password", password=PASSWORD, **new).status_code == cy.get("/").status_code == 200
    assert "Cy" in words(signed_in(app, "Cy", "battery staple").get("/"))


def test_the_trail_says_who_saw_changed_and_exported_until_the_patient_is_forgotten(app, ann, ward, tmp_path):
    ward.drop("SECRET_20260301_OD.png", cup_file(30, 0.33))
    result, visit = ward.address("SECRET_20260301_OD.png"), "/visit?id=SECRET&day=2026-03-01"
    signed_in(app, "Vic")
    submit(ann, result, action="accept")
    submit(ann, visit, action="sign", decision="refer", note="SECRET note", accepts_missing="on")
    ann.get("/patient/report.pdf?id=SECRET")
    export(ward.clinic, tmp_path / "out/all.csv", "csv")
    write_report(ward.clinic, "SECRET", tmp_path / "out/report.pdf")
    trail = [
        (row["who"], row["action"], row["what"]) for row in ward.clinic.listing("audit", Filters(patient="SECRET"))
    ]
    assert trail[:6] == [
        *(("Vic", "saw", "in a list"), ("Ann", "saw", "a result"), ("Ann", "changed", "accepted a result")),
        *(("Ann", "saw", "a visit"), ("Ann", "changed", "signed a visit"), ("Ann", "exported", "the report")),
    ]
    assert [entry[1:] for entry in trail[6:]] == [("exported", "results as csv"), ("exported", "the report")]
    assert "Ann signed a visit SECRET 2026-03-01" in words(signed_in(app, "Ada").get("/audit?patient=SECRET"))

    ((entries,),) = ward.rows("SELECT count(*) FROM audit")
    forget(ward.clinic, "SECRET")
    assert ann.get(visit).status_code == ann.get("/patient?id=SECRET").status_code == 404
    assert ward.rows("SELECT count(*) FROM audit") == [(entries + 1,)]  # the erasure is entered too
    ward.stop()
    assert not any(b"SECRET" in file.read_bytes() for file in ward.root.glob("ocupipe.db*"))


def test_the_audit_page_filters_by_part_of_a_name_action_and_day(app, ward):
    signed_in(app, "Vic")
    ward.sign(by="Dr Zoë Ångström")
    ada, today = signed_in(app, "Ada"), date.today()

    def entries(**query):
        return words(ada.get("/audit", query_string=query)).partition("Visit From")[2]

    signature = "Dr Zoë Ångström no account signed a visit 0819 2026-03-01"
    for query in ({"who": "ångs"}, {"patient": "08"}, {"action": "changed"}, {"since": today, "until": today}):
        assert signature in entries(**query), query
    day = timedelta(days=1)
    for query in (
        {"who": "%"},
        {"patient": "819"},
        {"action": "exported"},
        {"since": today + day},
        {"until": today - day},
    ):
        assert "No entry matches" in entries(**query), query
    assert ("in a list" in entries(), "Vic saw in a list" in entries(lists=1)) == (False, True)
    assert signature in entries(since="0001-01-01", until="9999-12-31")
    assert {ada.get(f"/audit?{query}").status_code for query in ("since=soon", "action=x")} == {400}


def test_an_image_that_is_fetched_without_its_page_is_in_the_trail(app, ward):
    client = app.test_client()
    client.post("/sign-in", data=hidden_fields(client.get("/")) | {"name": "Vic", "password": PASSWORD})
    client.get(f"{ward.address(GROWN)}/image.jpg")
    assert ward.rows("SELECT who, what FROM audit WHERE patient = '0819'") == [("Vic", "an image")]


@pytest.mark.parametrize(
    ("exposure", "accounts", "missing"),
    [
        (Exposure("0.0.0.0"), False, "an account .* and TLS"),
        (Exposure("clinic.example"), True, "needs TLS"),
        (Exposure(""), True, "needs TLS"),
        (Exposure("::", certificate="a.pem"), False, "needs an account"),
        (Exposure(proxy="127.0.0.1"), False, "needs an account"),
        (Exposure(proxy="nginx"), True, "IP address"),
        (Exposure(key="a.pem"), True, "its --certificate"),
    ],
)
def test_a_network_is_served_only_with_accounts_and_tls(exposure, accounts, missing):
    with pytest.raises(UsageError, match=missing):
        exposure.check(has_accounts=accounts)


def test_serve_checks_that_before_it_listens(ward):
    ward.without_accounts()
    with pytest.raises(UsageError, match="needs an account"):
        serve_pages(ward.root / "config.yaml", Exposure(proxy="127.0.0.1"), 0, with_token=False, watching=False)


def test_behind_a_proxy_only_the_proxy_is_answered_and_only_for_tls(ward):
    client = build_app(ward.clinic, None, Exposure(proxy="127.0.0.2")).test_client()
    proxied = {"X-Forwarded-Proto": "https", "X-Forwarded-Host": "eyes.example", "X-Forwarded-For": "127.0.0.9"}
    assert client.get("/", headers=proxied).status_code == 400
    client.environ_base["REMOTE_ADDR"] = "127.0.0.2"
    assert client.get("/").status_code == 400
    form = client.get("/", headers=proxied)
    assert "Secure" in form.headers["Set-Cookie"]
    given = hidden_fields(form) | {"name": "Ann", "password": PASSWORD}
    assert client.post("/sign-in", data=given, headers=proxied | {"Origin": "https://eyes.example"}).status_code == 303
    assert ward.rows("SELECT address FROM audit WHERE what = 'signed in'") == [("127.0.0.9",)]


def test_a_certificate_that_cannot_be_used_or_a_port_that_is_taken_is_named(ward, tmp_path):
    (tmp_path / "bad.pem").write_text("no certificate")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for exposure, phrase in (
            (Exposure(certificate=tmp_path / "none.pem"), "no file"),
            (Exposure(certificate=tmp_path / "bad.pem"), "must be PEM"),
            (Exposure(), "cannot listen"),
        ):
            with (
                pytest.raises(UsageError, match=phrase),
                listening(ward.clinic, None, exposure, taken.getsockname()[1]),
            ):
                pass


def test_one_command_watches_and_serves_over_tls(ward):
    authority, trust = trustme.CA(), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(ward.root / "tls.pem")
    authority.configure_trust(trust)
    ward.configure(workers=1, settle_seconds=0)
    command = [sys.executable, "-m", "ocupipe", "serve", "--port", "0", "--watch", "--certificate", "tls.pem"]
    with subprocess.Popen(command, cwd=ward.root, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = urlsplit(server.stdout.readline().split()[-1])
            assert (address.scheme, address.query) == ("https", "")
            if sys.platform != "win32":  # Wine does not list a process's sockets
                assert {each.laddr.ip for each in psutil.Process(server.pid).net_connections()} == {"127.0.0.1"}
            with socket.create_connection((address.hostname, address.port)) as silent:
                connection = http.client.HTTPSConnection(address.netloc, context=trust, timeout=60)
                connection.request("GET", "/patient?id=SECRET")
                answer = connection.getresponse()
                assert (answer.status, "Secure" in answer.getheader("Set-Cookie")) == (401, True)
                connection.close()
                silent.sendall(b"GET /patient?id=SECRET HTTP/1.1\r\nHost: localhost\r\n\r\n")
                assert not silent.recv(9999).startswith(b"HTTP/1.1 401")
            (ward.root / "in/4711_20260305_OD.png").write_bytes(cup_file(40, 0.9))
            eventually(lambda: ward.rows("SELECT 1 FROM queue WHERE patient = '4711'"))
        finally:
            server.terminate()
        assert "SECRET" not in server.stderr.read()
    assert server.returncode == 0 or sys.platform == "win32"
