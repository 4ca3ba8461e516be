"""Reads YAML so that every value stays the text that was typed, and records the line of each one."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError

from ocupipe.errors import UsageError
from ocupipe.model.settings import Place, Settings

_Settings = TypeVar("_Settings", bound=Settings)
_MOST_VALUES = 100_000  # aliases can multiply a small file without limit


@dataclass(frozen=True)
class Source:
    """Where settings came from, so that an error message can give its line."""

    file: Path | None = None
    lines: dict[Place, int] = field(default_factory=dict)

    def complaint(self, place: Place, message: str) -> str:
        known = next((place[:n] for n in range(len(place), 0, -1) if place[:n] in self.lines), None)
        path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in place).lstrip(".")
        where = f"{self.file}, line {self.lines[known]}" if known else self.file
        return ": ".join(str(part) for part in (where, path, message) if part)

    def explain(self, error: ValidationError, below: Place = ()) -> UsageError:
        complaints = []
        for problem in error.errors():
            message = problem["msg"].removeprefix("Value error, ")
            if problem["type"] != "value_error" and isinstance(problem["input"], str):
                message += f", not {problem['input']!r}"
            if problem["type"] == "model_type":
                message = "expected keys with values here"
            if problem["type"] == "tuple_type":
                message = "expected a list here, such as [a, b]"
            complaints.append(self.complaint(below + problem["loc"], message))
        return UsageError("\n".join(complaints))


def read_yaml(file: Path) -> tuple[Any, Source]:
    """Read a file as dictionaries, lists, strings and None. The schema converts types, so `no` and `0123` stay text."""
    source = Source(file)
    try:
        root = yaml.compose(file.read_bytes(), yaml.SafeLoader)
        return None if root is None else _plain(root, (), source), source
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}") from None
    except RecursionError:
        raise UsageError(f"{file} nests too deeply, or an alias in it contains itself") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        advice = "; put text with backslashes in 'single quotes'" if "double-quoted" in (error.context or "") else ""
        raise UsageError(f"{file}{line}: not valid YAML: {error.problem}{advice}") from None
    except yaml.reader.ReaderError as error:
        raise UsageError(
            f"{file} is not UTF-8 text ({error.reason} at byte {error.position}); save it as UTF-8"
        ) from None


def read_settings(file: Path, schema: type[_Settings]) -> _Settings:
    """Read and validate a YAML file of settings, such as a model's card.

    Parameters
    ----------
    file : Path
    schema : subclass of Settings
        Its annotated fields are the keys that the file may have.

    Returns
    -------
    Settings
        An instance of `schema`.

    Raises
    ------
    UsageError
        If the file cannot be read or is not valid. The message gives the line and the key.
    """
    given, source = read_yaml(file)
    try:
        return schema.model_validate(given, context={"base": file.parent})
    except ValidationError as error:
        raise source.explain(error) from None


def _plain(node: yaml.Node, place: Place, source: Source) -> Any:
    source.lines.setdefault(place, node.start_mark.line + 1)
    if len(source.lines) > _MOST_VALUES:
        raise UsageError(f"{source.file} holds more than {_MOST_VALUES} values")
    if isinstance(node, yaml.SequenceNode):
        return [_plain(item, (*place, index), source) for index, item in enumerate(node.value)]
    if isinstance(node, yaml.MappingNode):
        mapping = {}
        for key, value in node.value:
            name = str(key.value)
            source.lines[*place, name] = key.start_mark.line + 1
            if name in mapping:
                raise UsageError(source.complaint((*place, name), "this key is given twice"))
            mapping[name] = _plain(value, (*place, name), source)
        return mapping
    # In double quotes, \f in "D:\fundus" is a form feed, and \N, \_, \L and \P are odd spaces.
    if isinstance(node, yaml.ScalarNode) and node.style == '"' and not node.value.isprintable():
        message = "a backslash in double quotes made a control character; use 'single quotes'"
        raise UsageError(source.complaint(place, message))
    return None if node.tag.endswith(":null") else node.value
