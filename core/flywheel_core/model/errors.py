"""Failures that a user or the model can act on. Each message says what to do next."""

from typing import Literal


class FlywheelError(Exception):
    """An error that is shown as its message, never as a traceback."""


class ConfigError(FlywheelError):
    """Bad usage or unreadable configuration."""


class SessionRefused(FlywheelError):
    """A saved session is missing, in use or does not verify."""

    def __init__(self, message: str, can_fork: bool = False) -> None:
        super().__init__(message)
        self.can_fork = can_fork
        """The user can go on from a copy of it."""


class StorageError(FlywheelError):
    """Flywheel could not write its own files, so work must stop."""


class UpdateError(FlywheelError):
    """Flywheel could not be updated, and is as it was."""


class LimitReached(FlywheelError):
    """A limit on steps, output or cost stopped the work."""


class ToolError(FlywheelError):
    """A call cannot succeed as written. The message goes to the model."""


class BadArguments(ToolError):
    """The call's arguments do not fit the tool, or the text that an edit is to replace."""


ModelFault = Literal[
    "no_model",
    "unreachable",
    "not_found",
    "auth",
    "quota",
    "rate_limit",
    "overflow",
    "server",
    "broken_stream",
    "rejected",
    "overloaded",
    "retired",
    "policy",
]


class ModelError(FlywheelError):
    """No usable reply came from the model."""

    def __init__(self, fault: ModelFault, cause: str, next_step: str = "") -> None:
        super().__init__(f"{cause} {next_step}".strip())
        self.next_step = next_step
        self.fault: ModelFault = fault


def missing_extra(name: str) -> str:
    """Return the end of a sentence that names a missing extra, with how to install it."""
    wanted = f"'.[{name}]'"
    return (
        f"Flywheel's `{name}` extra. In its source folder, run `pipx install --force {wanted}`, "
        f"`uv tool install --reinstall {wanted}` or `pip install {wanted}`."
    )


def cause_of(error: Exception) -> str:
    """An error's message. The system's own names its file first, and has no error number."""
    if not (isinstance(error, OSError) and error.strerror):
        return str(error)
    return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror}."
