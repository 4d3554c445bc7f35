"""What a session is started with."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from flywheel_core.model.messages import Json


@dataclass(frozen=True)
class Options:
    cwd: Path
    env: Mapping[str, str]
    """The only environment that the session reads."""
    flags: Mapping[str, object] = field(default_factory=dict)
    """Settings that outrank every file, by their names in `Settings`."""
    save: bool = True
    trust_project: bool = False
    trust_hooks: bool = False
    trust_mcp: bool = False
    mcp: bool = True
    mcp_servers: Mapping[str, Json] = field(default_factory=dict)
    """More servers for this session, in the form of mcp.json."""
    resume: str | None = None
    """The start of a saved session's id; empty for this project's newest."""
    fork: bool = False
    """Go on in a copy of the resumed session."""
    offline: bool = False
    """Only commands such as /undo will be given, so no model is looked for."""
    guided: bool = False
    """A person is at a terminal, so a first run may walk them through setting up."""
