"""What opens every request: the system prompt and the tools."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import msgspec

from flywheel_core.agent.context import estimate_tokens
from flywheel_core.agent.instructions import load_instructions
from flywheel_core.agent.lean import LEAN_SYSTEM, is_lean, lean_tools
from flywheel_core.agent.prompt import SYSTEM, system_prompt
from flywheel_core.agent.subagents import subagent_tools
from flywheel_core.extensions.skills import Skills, load_skills
from flywheel_core.model.entries import Source
from flywheel_core.model.events import Notice
from flywheel_core.model.messages import ToolSpec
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


@dataclass(frozen=True)
class Material:
    """Read once for a conversation, so that requests keep their prefix."""

    tools: tuple[AnyTool, ...] = ()
    sources: tuple[Source, ...] = ()
    instructions: str = ""
    memory: str = ""
    skills: Skills = field(default_factory=Skills)
    agents: dict[str, str] = field(default_factory=dict)
    """The hash of each subagent's definition, by name."""


@dataclass(frozen=True)
class Preamble:
    material: Material = field(default_factory=Material)
    shape: object = None
    """What else it depends on. It is put together again when that changes."""
    system: str = ""
    tools: dict[str, AnyTool] = field(default_factory=dict)
    specs: tuple[ToolSpec, ...] = ()
    tokens: int = 0


async def current_preamble(runtime: Runtime) -> Preamble:
    old, info = runtime.preamble, runtime.link.info
    lean = info is not None and is_lean(runtime.settings, info)
    shape = lean, runtime.servers.revision
    if old.shape == shape:
        return old
    material = old.material if old.system else await _gather(runtime)
    tools = lean_tools(material.tools) if lean else material.tools
    opening = LEAN_SYSTEM if lean else SYSTEM
    return assemble(runtime, material, shape, opening, [*tools, *runtime.servers.tools()])


def assemble(
    runtime: Runtime, material: Material, shape: object, opening: str, tools: Sequence[AnyTool]
) -> Preamble:
    loads_skills = any(tool.name == LoadSkill.name for tool in tools)
    skills = runtime.masker.mask(material.skills.prompt_text) if loads_skills else ""
    system = system_prompt(opening, material.instructions, material.memory, skills)
    specs = tuple(tool.spec() for tool in tools)
    tokens = estimate_tokens(system) + len(msgspec.json.encode(specs)) // 4
    return Preamble(material, shape, system, {tool.name: tool for tool in tools}, specs, tokens)


async def _gather(runtime: Runtime) -> Material:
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
        (*tools, *delegating), sources, mask(instructions), mask(memory), skills, agents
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
    if runtime.asker:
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
