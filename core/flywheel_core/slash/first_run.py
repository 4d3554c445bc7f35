"""What a person meets before a model, or any rule, has been set up."""

from __future__ import annotations

from typing import TYPE_CHECKING

from flywheel_core.model.errors import ModelError
from flywheel_core.model.events import Notice
from flywheel_core.slash.models import choose, demo_hint, without_rules

if TYPE_CHECKING:
    from flywheel_core.session.session import Session


async def no_model(session: Session, error: ModelError) -> None:
    if error.fault != "no_model" or not session.options.guided:
        session.publish(
            Notice(f"{error}\n/provider connects a model or starts the demo.", "warning")
        )
        return
    if (said := await choose(session, None)) is None:
        session.publish(Notice(f"{error}\n/provider asks again.", "warning"))
        return
    session.publish(Notice(said))


def welcome(session: Session) -> None:
    if session.runtime.scratch:
        session.publish(Notice(demo_hint(session)))
    elif not session.settings.model:
        session.publish(Notice(f"Model: {session.status.model}. /model changes it."))
    if without_rules(session) and not (session.runtime.home / "sessions").exists():
        offer = "/permissions harmless lets commands such as ls and git status run without asking."
        session.publish(Notice(offer))
