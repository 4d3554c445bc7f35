"""Building a conversation with its project and checkout, and closing them again."""

from __future__ import annotations

import asyncio
import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from flywheel_core.agent.checkout import Checkout
from flywheel_core.agent.conversation import Conversation
from flywheel_core.agent.host import Host
from flywheel_core.agent.open_project import OpenProject
from flywheel_core.agent.options import Options
from flywheel_core.config import backends
from flywheel_core.context.prefix import RequestPrefix
from flywheel_core.gate.policy import Permissions
from flywheel_core.ledger import store
from flywheel_core.ledger.chain import read_chain
from flywheel_core.ledger.ledger import Ledger
from flywheel_core.model.errors import SessionRefused
from flywheel_core.util.text import native

DEMO = backends.DEMO.name
_DEMO_PREFIX = "flywheel-demo-"

HostFor = Callable[[Options], Host]


def open_conversation(host_for: HostFor, options: Options) -> Conversation:
    """Open the project, and in it a new conversation or the one that the options name."""
    conversation = new_conversation(OpenProject(host_for(options)))
    if conversation.settings.provider == DEMO and not options.offline:
        return _demo_conversation(host_for, options)
    if options.resume is not None:
        return conversation.followed_by(load_ledger(conversation, options.resume, options.fork))
    if options.session_id:
        home, root = conversation.host.ledger_home, conversation.ledger.root
        return conversation.followed_by(Ledger.begin(home, root, session_id=options.session_id))
    return conversation


def new_conversation(project: OpenProject) -> Conversation:
    """Start an empty conversation with a checkout of its own, in the mode of the settings."""
    permissions = Permissions(project.settings.permission_mode)
    return Conversation(Checkout(project), project.new_ledger(), permissions, _build_prefix)


async def _build_prefix(conversation: Conversation) -> RequestPrefix:
    from flywheel_core.agent.prompt_sources import current_prefix

    return await current_prefix(conversation)


def _demo_conversation(host_for: HostFor, options: Options) -> Conversation:
    """The demo edits and runs for real, so it gets a sample project and never the user's."""
    import tempfile

    from flywheel_core.providers.demo import create_sample

    sample = Path(tempfile.mkdtemp(prefix=_DEMO_PREFIX)) / "sample"
    sample.mkdir()
    create_sample(sample)
    flags = {**options.flags, "provider": DEMO, "model": None, "add_dirs": ()}
    flags["verify"] = "python3 -m unittest"
    # A rule that was saved for the sample would outlive it.
    consent = "session" if options.consent == "project" else options.consent
    host = host_for(replace(options, cwd=sample, flags=flags, resume=None, consent=consent))
    conversation = new_conversation(OpenProject(host))
    conversation.project.demo_folder = sample.parent
    return conversation


async def close_conversation(conversation: Conversation) -> None:
    """Close the conversation, and the checkout and project that were opened for it."""
    try:
        try:
            await conversation.hooks.close()
            await conversation.project.mcp.close()
            await conversation.checkout.close()
            await conversation.project.close()
        finally:
            await conversation.close()
    finally:
        if conversation.project.demo_folder:
            await asyncio.to_thread(
                shutil.rmtree, conversation.project.demo_folder, ignore_errors=True
            )


def load_ledger(conversation: Conversation, prefix: str, fork: bool) -> Ledger:
    """Open a saved session of this project, or fork the part of it that verifies. This blocks."""
    home, root = conversation.host.home, conversation.ledger.root
    session_id = store.find_session(home, prefix, root)
    if not fork and conversation.host.options.save:
        _check_root(store.read_meta(home, session_id).root, root, session_id)
        return Ledger.reopen(home, session_id)
    if not fork and not (audit := store.audit_session(home, session_id)).usable:
        raise SessionRefused(
            f"Session {session_id} does not verify: {audit.fault}. To go on from a copy of the "
            f"entries that still verify: flywheel --resume {session_id} --fork",
            can_fork=True,
        )
    entries = read_chain(store.read_ledger(home, session_id)).entries
    saved = getattr(entries[0].payload, "root", root) if entries else root
    if not (fork and _is_gone(saved)):
        _check_root(saved, root, session_id)
    return Ledger.fork(conversation.host.ledger_home, root, session_id, entries)


def _is_gone(root: str) -> bool:
    """Whether a session's project folder no longer exists, as after it was renamed."""
    return not os.path.isdir(native(root))


def may_be_renamed(root: str, home: Path) -> bool:
    """Whether a project folder is gone, and was neither a checkout nor the demo's sample."""
    folder = Path(native(root))
    was_ours = folder.is_relative_to(home.resolve()) or folder.parent.name.startswith(_DEMO_PREFIX)
    return not was_ours and _is_gone(root)


def _check_root(saved: str, root: str, session_id: str) -> None:
    if saved != root and _is_gone(saved):
        raise SessionRefused(
            f"Session {session_id} belongs to {saved}, which no longer exists. If this folder is "
            f"that project, go on from a copy here: flywheel --resume {session_id} --fork",
            can_fork=True,
        )
    if saved != root:
        raise SessionRefused(
            f"Session {session_id} belongs to {saved}. Resume it from there: "
            f"flywheel --resume {session_id}"
        )
