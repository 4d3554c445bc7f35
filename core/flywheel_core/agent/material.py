"""Gathering the tools, instructions, memory, skills and subagents of a conversation."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from flywheel_core.agent.instructions import load_instructions
from flywheel_core.agent.preamble import Material
from flywheel_core.agent.subagents import subagent_tools
from flywheel_core.extensions.skills import load_skills
from flywheel_core.model.entries import Source
from flywheel_core.model.events import Notice
from flywheel_core.tools.ask_user import AskUser
from flywheel_core.tools.base import AnyTool
from flywheel_core.tools.commands import command_tools
from flywheel_core.tools.files import file_tools
from flywheel_core.tools.outline import Outline
from flywheel_core.tools.remember import Remember
from flywheel_core.tools.skill import LoadSkill
from flywheel_core.tools.todo import SetTodos
from flywheel_core.tools.web import web_tools

if TYPE_CHECKING:
    from flywheel_core.agent.runtime import Runtime


async def gather_material(runtime: Runtime) -> Material:
    tools, (instructions, sources), memory, skills, (delegating, agents) = await asyncio.gather(
        _tools(runtime),
        _instructions(runtime),
        _memory(runtime),
        asyncio.to_thread(load_skills, runtime.project, runtime.home, runtime.hidden),
        subagent_tools(runtime),
    )
    for notice in skills.notices:
        runtime.publish(Notice(notice, "warning"))
    if skills.items:
        tools.append(LoadSkill(skills))
    mask = runtime.masker.mask
    return Material(
        (*tools, *delegating),
        sources,
        mask(instructions),
        mask(memory),
        mask(skills.prompt_text),
        skills.hashes,
        agents,
    )


async def _tools(runtime: Runtime) -> list[AnyTool]:
    """A tool that could not be used in this run is not offered."""
    tools = [
        *file_tools(runtime.env),
        Outline(runtime.env),
        *await command_tools(runtime.shell, runtime.jobs),
        SetTodos(),
        *web_tools(runtime.settings, runtime.env, runtime.permitted),
    ]
    if runtime.settings.memory.enabled and runtime.options.save:
        tools.append(Remember(runtime.notes, runtime.shared_memory))
    if runtime.asker and not runtime.options.approvals_only:
        tools.append(AskUser(runtime.asker))
    return tools


async def _instructions(runtime: Runtime) -> tuple[str, tuple[Source, ...]]:
    if not runtime.settings.instructions:
        return "", ()
    found = await asyncio.to_thread(
        load_instructions,
        runtime.project,
        runtime.home,
        runtime.env,
        runtime.hidden,
        runtime.masker,
    )
    for notice in found.notices:
        runtime.publish(Notice(notice, "warning"))
    return found.text, found.files


async def _memory(runtime: Runtime) -> str:
    if not runtime.settings.memory.enabled:
        return ""
    local = await asyncio.to_thread(runtime.notes.prompt_text)
    shared = ""
    if runtime.shared_memory:
        shared = await runtime.shared_memory.recall(await asyncio.to_thread(runtime.notes.list))
    return "\n".join(filter(None, (local, shared)))
