"""Follows a tutorial as its reader would. The tests use this, and so does scripts/take_screenshots.py.

A block of `sh` holds ocupipe commands, and a block of `python` is executed. A block of `yaml` is saved under the name
in its first line. A block of `text` is an excerpt of the last output. A block of `console` installs, and is not run.
"""

import io
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack, chdir, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

from ocupipe.cli import build_app
from support.clinic import eventually, ocupipe

DOCS = Path(__file__).parents[2] / "docs"


class Step(NamedTuple):
    command: str
    output: str
    address: str | None
    """That of the pages, once `ocupipe serve` is running."""


def follow(name, folder):
    """Do each step of docs/NAME.md in `folder`, and yield it."""
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", (DOCS / f"{name}.md").read_text("utf-8"), re.DOTALL | re.MULTILINE)
    namespace, output, address = {}, "", None
    with chdir(folder), ExitStack() as running:
        for language, block in blocks:
            if language == "yaml":
                Path(block.split()[1]).write_text(block, "utf-8")
            elif language == "text":
                assert shows(output, block), f"{name}.md shows\n{block}\nbut the output is\n{output}"
            elif language == "python":
                with _captured() as printed:
                    exec(block, namespace)
                output = printed.getvalue()
                yield Step(block, output, address)
            for command in block.splitlines() if language == "sh" else ():
                program, *arguments = shlex.split(command, comments=True)
                assert program == "ocupipe", command
                if arguments[0] == "serve":
                    address = running.enter_context(_serving(arguments))
                    eventually(lambda: _run_here(["status"])[0] == 0)
                elif arguments[0] == "status":  # a reader would wait for the report to be sent
                    eventually(lambda: " 0 sent" not in _run_here(["status"])[1])
                    output = _run(arguments)
                else:
                    output = _run(arguments)
                yield Step(command, output, address)


def shows(output, excerpt):
    """Whether the excerpt's lines are in the output, in order. "…" is any text, and a decimal number is any other."""

    def plain(text):
        return re.sub(r"\d+\.\d+", "0.0", re.sub(r"[ \t]+", " ", text)).strip()

    lines = (plain(line) for line in output.splitlines())
    patterns = [".*".join(map(re.escape, re.split(" ?… ?", plain(line)))) for line in excerpt.splitlines()]
    return all(any(re.fullmatch(pattern, line) for line in lines) for pattern in patterns if pattern != ".*")


@contextmanager
def _captured():
    printed = io.StringIO()
    with redirect_stdout(printed), redirect_stderr(printed):
        yield printed


def _run(arguments):
    """Only the daemon needs its own process. Starting one for each command would double the time."""
    if arguments[0] == "watch":
        finished = ocupipe(*arguments, cwd=None)
        status, output = finished.returncode, finished.stdout + finished.stderr
    else:
        status, output = _run_here(arguments)
    assert status == 0, output
    return output


def _run_here(arguments):
    with _captured() as printed:
        status = build_app()(arguments, standalone_mode=False)
    return status or 0, printed.getvalue()


@contextmanager
def _serving(arguments):
    command = [sys.executable, "-m", "ocupipe", *arguments, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(found[0] for line in server.stdout if (found := re.search(r"http://\S+", line)))
        finally:
            server.terminate()
