"""The exceptions that stop work early. Each message is a sentence for the user that names the cause."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Literal

RefusalCause = Literal["quality", "unmeasurable", "modality"]
"""Why an image is ungradable, which decides what the clinic does next.

`quality`: the image is poor or badly framed, so a retake is requested.
`unmeasurable`: the image is good, but the method cannot measure it, so a grader must look at it.
`modality`: the image is of a kind that the pipeline does not measure, so no retake can help.
"""


class UsageError(Exception):
    """An error in the command line, the config or an argument. A command prints its message and exits with status 2.

    A plugin raises it from `check` or `train`, with a message that names the bad value and how to correct it.
    """


class WrongAnswer(UsageError):
    """A plugin returned something that its kind does not allow."""


class Outdated(UsageError):
    """A worker's pipeline is not the one whose fingerprint its results would carry."""


class Ungradable(Exception):
    """Raised by a gate or a method for a valid image that it cannot measure with confidence.

    Parameters
    ----------
    reason
        A sentence for the user that says what is wrong with the image.
    cause
        Whether a retake can help. See `RefusalCause`.
    subject
        The image's modality, if it is known. Only a good image of that modality closes the retake.
    quality
        The image's quality from 0 to 1, if it is known.
    measurements
        Values that are valid although the image was refused, by name. Flag rules apply to them.
    """

    def __init__(
        self,
        reason: str = "",
        *,
        cause: RefusalCause = "quality",
        subject: str | None = None,
        quality: float | None = None,
        measurements: Mapping[str, float | None] | None = None,
    ) -> None:
        super().__init__(reason)
        self.cause = cause
        self.subject = subject
        self.quality = quality
        self.measurements = dict(measurements or {})


class Stale(UsageError):
    """A result has changed since the grader saw it."""


class Unreadable(Exception):
    """A damaged or unsupported image file, or one past a limit. Its status is `rejected`."""


class Skipped(Exception):
    """A file that is not an image of an eye, and so is ignored."""


def unknown(what: str, name: object, valid: Iterable[str]) -> str:
    """Return a message for a name that does not exist, with the most similar one that does."""
    names = sorted(valid)
    if not names:
        return f"unknown {what} {name!r}; there are none to choose from"
    nearest = difflib.get_close_matches(str(name).lower(), names, n=1, cutoff=0)[0]
    return f"unknown {what} {name!r}; did you mean {nearest!r}? (valid: {', '.join(names)})"
