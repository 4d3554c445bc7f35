"""What every server of a session is started with."""

from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct

from flywheel_core.config.programs import outside_env
from flywheel_core.config.settings import Settings
from flywheel_core.model.questions import Asker
from flywheel_core.process.environment import without_model_keys
from flywheel_core.project.project import Project
from flywheel_core.secrets.judging import is_secret_name
from flywheel_core.secrets.masking import Masker

START_SECONDS, CALL_SECONDS = 30.0, 600.0


class McpDeps(Struct, frozen=True):
    """The folders, environment and settings that all of a session's servers share."""

    root: Path
    home: Path
    env: Mapping[str, str]
    settings: Settings
    masker: Masker
    asker: Asker | None = None
    keep_logs: bool = True
    project: Project | None = None
    """A program starts only once this has its packages."""

    @property
    def inherited(self) -> dict[str, str]:
        """A program gets a key only if its own entry names it."""
        kept = outside_env(without_model_keys(self.env, self.settings))
        return {name: value for name, value in kept.items() if not is_secret_name(name)}

    @property
    def start_seconds(self) -> float:
        return self._seconds("MCP_TIMEOUT", START_SECONDS)

    @property
    def call_seconds(self) -> float:
        return self._seconds("MCP_TOOL_TIMEOUT", CALL_SECONDS)

    def _seconds(self, variable: str, default: float) -> float:
        given = self.env.get(variable, "").strip()
        return int(given) / 1000 or default if given.isdecimal() and len(given) < 11 else default
