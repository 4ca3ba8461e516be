"""Turns off the usage reports of the libraries that we load. Each reads its switch once, as it is imported."""

import os

_SWITCHES = ("ORT_DISABLE_TELEMETRY", "HF_HUB_DISABLE_TELEMETRY")


def turn_off() -> None:
    """This applies to this process and to every process that it starts."""
    os.environ.update(dict.fromkeys(_SWITCHES, "1"))
