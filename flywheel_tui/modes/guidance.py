"""What the faces that a person uses say of their own accord: at the start and at the end."""

from flywheel_core.config.debug import unexpected
from flywheel_core.model.errors import FlywheelError
from flywheel_core.model.events import Event, Notice
from flywheel_core.session import Session
from flywheel_tui.modes.wording import complain


def suggestion(session: Session) -> str:
    """The request that Enter alone sends. The demo knows only one, so nobody need type it."""
    if not session.is_demo or _spoke(session):
        return ""
    from flywheel_core.providers.demo import DEMO_REQUEST

    return DEMO_REQUEST


async def close_aloud(session: Session) -> None:
    """Close a session whose screen is gone, and print what it says meanwhile."""

    def hear(event: Event) -> None:
        if isinstance(event, Notice):
            complain(session.masker.mask(event.text))

    session.subscribe(hear)
    await session.close()


def take_leave(session: Session, fault: Exception | None = None, draft: str = "") -> None:
    """Once the session is closed and the terminal is its own again, say how to go on."""
    lines = []
    if fault:
        lines.append(str(fault) if isinstance(fault, FlywheelError) else unexpected(fault))
        lines += [f"You had not sent this:\n{draft}"] if draft.strip() else []
    if session.options.save and not session.is_demo and _spoke(session):
        lines.append(f"To go on with this session: flywheel --resume {session.status.session_id}")
    for line in lines:
        complain(session.masker.mask(line))


def _spoke(session: Session) -> bool:
    return any(entry.kind == "user" for entry in session.entries)
