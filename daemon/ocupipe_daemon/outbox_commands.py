"""`ocupipe outbox`: list, retry or dismiss undelivered reports. The daemon does the sending."""

from __future__ import annotations

from enum import StrEnum
from typing import Annotated

import typer

from ocupipe import UsageError
from ocupipe.console import ConfigOption, JsonOption, say, say_rows
from ocupipe.model.filters import Filters
from ocupipe.model.people import Actor


class Action(StrEnum):
    LIST = "list"
    RETRY = "retry"
    SEND = "send"
    DISMISS = "dismiss"


def outbox(
    action: Annotated[Action, typer.Argument(metavar="[ACTION]")] = Action.LIST,
    ids: Annotated[list[int] | None, typer.Argument(metavar="[ID]...", help="Deliveries, as listed.")] = None,
    output: Annotated[str | None, typer.Option(metavar="NAME", help="Only this output.")] = None,
    patient: Annotated[str | None, typer.Option(metavar="ID", help="Only this patient.")] = None,
    since: Annotated[str | None, typer.Option(metavar="DAY", help="For `send`: from this day on.")] = None,
    until: Annotated[str | None, typer.Option(metavar="DAY", help="For `send`: up to and including this day.")] = None,
    with_sent: Annotated[bool, typer.Option("--all", help="For `list`: what has been sent too.")] = False,
    as_json: JsonOption = False,
    config: ConfigOption = None,
) -> None:
    """List, retry or dismiss undelivered reports. ACTION is one of:

    \b
    list     what waits, is held, has failed or is misfiled (the default)
    retry    try these IDs at once, or all that wait or have failed
    send     send past visits to an --output, --since a day or of a --patient
    dismiss  say that these failed or misfiled reports have been dealt with
    """
    from ocupipe.clinic import Clinic
    from ocupipe.clinic import outbox as deliveries

    given = {"ID": ids, "--output": output, "--patient": patient, "--since": since, "--until": until}
    allowed = {
        Action.LIST: ("--output", "--patient"),
        Action.RETRY: ("ID", "--output"),
        Action.SEND: ("--output", "--patient", "--since", "--until"),
        Action.DISMISS: ("ID",),
    }[action]
    if unused := [name for name, value in given.items() if value is not None and value != [] and name not in allowed]:
        raise UsageError(f"`outbox {action}` takes no {unused[0]}")
    with Clinic.open(config) as clinic:
        if action == Action.LIST:
            say_rows(map(vars, deliveries.outstanding(clinic, output, patient, with_sent=with_sent)), as_json=as_json)
        elif action == Action.RETRY:
            say(f"The daemon will try {deliveries.retry(clinic, ids or (), output)} delivery(ies) again.")
        elif action == Action.SEND:
            if not (output and (since or patient)):
                raise UsageError("say what to send, and where: --output NAME, with --since DAY or --patient ID")
            count = deliveries.send_past(clinic, output, Filters(patient=patient, since=since, until=until))
            say(f"The daemon will send {count} more visit(s) to {output}, except any whose identity is uncertain.")
        elif not ids:
            raise UsageError("name the deliveries that have been dealt with; `ocupipe outbox` lists them")
        else:
            deliveries.dismiss(clinic, ids, Actor.at_terminal())
            say("Dismissed.")
