"""The ways in which work stops early. Each message is a sentence for the user that names the cause."""


class UsageError(Exception):
    """Bad usage or configuration: the command exits with status 2."""


class WrongAnswer(UsageError):
    """A plugin returned something that its kind does not allow."""


class Outdated(UsageError):
    """A worker's pipeline is not the one whose fingerprint its results would carry."""


class Ungradable(Exception):
    """A sound image that cannot be measured with confidence."""


class Rejected(Exception):
    """A damaged or unsupported image file, or one past a limit."""


class Skipped(Exception):
    """A file that is not meant for us."""
