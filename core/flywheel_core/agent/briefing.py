"""Telling the model where it is, and giving it a folder's instructions when work goes there."""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from flywheel_core.context import overview, prompt
from flywheel_core.context.instruction_files import InstructionFile
from flywheel_core.context.instructions import BUDGET, LocalInstructions
from flywheel_core.context.lean import is_lean
from flywheel_core.model.actions import Target
from flywheel_core.model.entries import GateDecided, ModelTold, ToolCalled
from flywheel_core.model.errors import ToolError
from flywheel_core.util.patterns import regex
from flywheel_core.util.text import json_safe, one_line

if TYPE_CHECKING:
    from flywheel_core.agent.conversation import Conversation

_PLACE, _INSTRUCTIONS = "place", "instructions "
_SHARE_OF_WINDOW = 0.15
_CD = regex(r"""\s*\(?\s*cd\s+(["']?)([^"'$`;&|\n]+?)\1\s*(?:&&|;|\n)""")
_FILE_WORD = regex(r"""[^\s"'`;&|<>()=]*[./][^\s"'`;&|<>()=]+""")
_MOST_WORDS = 20


class Briefing:
    """One turn's notes about the project. Each joins the end of the context, never its prefix."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation = conversation
        self._survey: asyncio.Future[overview.Overview] | None = None
        self._place = ""
        self._local: LocalInstructions | None = None

    def start(self) -> None:
        """Begin to look at the project, beside whatever else the first request needs."""
        conversation = self._conversation
        if not self._known_overview():
            where = (conversation.location, conversation.host.env, conversation.hidden)
            self._survey = asyncio.get_running_loop().run_in_executor(None, overview.survey, *where)

    async def open(self) -> None:
        """Say where the model is. A huge repository's overview follows at a later step."""
        conversation = self._conversation
        only_reads = conversation.policy.read_only
        checks = () if only_reads else await asyncio.to_thread(conversation.upcoming_checks)
        shell = conversation.project.config.shell.program
        self._place = json_safe(prompt.place_note(conversation.location, shell, checks))
        if self._survey and not overview.is_huge(conversation.location):
            await asyncio.wait([self._survey])
        self._tell_place()

    async def step(self) -> None:
        """Add what has become known since the last request."""
        if self._survey:
            self._tell_place()
        conversation = self._conversation
        if not conversation.settings.instructions or not (places := [*self._places()]):
            return
        self._local = local = self._local or LocalInstructions(
            conversation.prefix.material.scope, conversation.location, conversation.host.home,
            conversation.host.env, conversation.hidden,
        )  # fmt: skip
        files, notices = await local.reached_by(places)
        for notice in notices:
            conversation.warn_once(notice)
        for file in files:
            self._tell_instructions(file)

    def _known_overview(self) -> str:
        """A subagent gets its parent's, from before the parent changed anything."""
        conversation = self._conversation
        first = conversation.spec.parent if conversation.spec else conversation
        return first.state.messages.told.get(_PLACE, "").partition("\n")[2]

    def _tell_place(self) -> None:
        conversation, found = self._conversation, self._known_overview()
        if self._survey and self._survey.done():
            lean = is_lean(conversation.settings, conversation.model)
            room = overview.LEAN_LIST_BYTES if lean else overview.LIST_BYTES
            found, self._survey = conversation.masker.mask(self._survey.result().text(room)), None
        conversation.tell(_PLACE, f"{self._place}\n{found}".strip())

    def _places(self) -> Iterator[Target]:
        """What the calls and mentions since the model's last reply were allowed to touch."""
        conversation, allowed = self._conversation, set()
        for entry in reversed(conversation.state.conversation):
            match entry.payload:
                case GateDecided(call_id=call_id, action=action) if entry.payload.verdict.allowed:
                    allowed.add(call_id)
                    yield from action.targets
                case ToolCalled(call_id=call_id, arguments=given) if call_id in allowed:
                    moves = _CD.match(command := str(given.get("cmd", ""))[:1000])
                    folder = os.path.join(
                        str(given.get("workdir") or ""), moves[2] if moves else ""
                    )
                    with suppress(ToolError):
                        yield from [conversation.location.resolve(folder)] if folder else ()
                    yield from self._files_named(command, folder)
            if entry.kind == "reply":
                return

    def _files_named(self, command: str, folder: str) -> Iterator[Target]:
        """The files among a command's words, since some models read with `cat` and `sed`."""
        project = self._conversation.location
        for word in [*dict.fromkeys(_FILE_WORD.findall(command))][:_MOST_WORDS]:
            with suppress(ToolError):
                target = project.resolve(os.path.join(folder, word))
                if target.inside and os.path.isfile(project.locate(target.path)):
                    yield target

    def _tell_instructions(self, file: InstructionFile) -> None:
        """Compaction keeps these notes, so together they have a budget."""
        conversation, topic = self._conversation, _INSTRUCTIONS + file.source.path
        told, window = conversation.state.messages.told, conversation.window.limit
        room = min(2 * BUDGET, int(window * 4 * _SHARE_OF_WINDOW) or 2 * BUDGET)
        others = (text for key, text in told.items() if key.startswith(_INSTRUCTIONS))
        room += len(told.get(topic, "").encode()) - sum(len(text.encode()) for text in others)
        about = f"The project's instructions for {one_line(file.applies_to, 300)}"
        name, text = one_line(file.source.path, 300), conversation.masker.mask(file.text)
        note = prompt.local_note(about, name, text)
        if told.get(topic) != note and len(note.encode()) > room:
            note = f"{about} are in {name}. Read that file before you work there."
        if told.get(topic) != note:
            conversation.ledger.append(ModelTold(note, topic, (file.source,)))
