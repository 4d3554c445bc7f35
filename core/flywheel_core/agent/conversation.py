"""One conversation with a model: all that lives as long as its ledger is open."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from msgspec.structs import replace

from flywheel_core.agent.checkout import Checkout
from flywheel_core.agent.context_window import ContextWindow
from flywheel_core.config.settings import Settings
from flywheel_core.context.prefix import RequestPrefix
from flywheel_core.context.state import State
from flywheel_core.gate.hooks.dispatch import HookAnswer, Hooks
from flywheel_core.gate.policy import Permissions
from flywheel_core.ledger.ledger import Ledger
from flywheel_core.model import entries as e
from flywheel_core.model.actions import Action, Mode, Verdict
from flywheel_core.model.events import Notice, Publish, Recorded
from flywheel_core.model.messages import Json, ModelInfo, ToolCall
from flywheel_core.model.questions import Asker
from flywheel_core.project.project import Project
from flywheel_core.secrets.masking import Masker

if TYPE_CHECKING:
    from flywheel_core.agent.language_servers import LanguageServers
    from flywheel_core.extensions.agents import AgentDefinition
    from flywheel_core.gate.pipeline import Gate
    from flywheel_core.tools.base import ToolContext


class SubagentSpec(Struct, frozen=True, kw_only=True):
    """What makes a conversation a subagent of another."""

    parent: Conversation
    agent: AgentDefinition
    call_id: str
    """The parent's call that started it."""
    publish: Publish
    asker: Asker | None


class Conversation:
    """Holds a ledger with its state, permissions, hooks, gate and request prefix."""

    def __init__(
        self,
        checkout: Checkout,
        ledger: Ledger,
        permissions: Permissions,
        build_prefix: Callable[[Conversation], Awaitable[RequestPrefix]],
        state: State | None = None,
        spec: SubagentSpec | None = None,
    ) -> None:
        """`build_prefix` is given, since some of the tools in it start conversations."""
        host, project = checkout.host, checkout.project
        self.host, self.project, self.checkout, self.spec = host, project, checkout, spec
        self.ledger, self.state = ledger, state or State(ledger.entries)
        self.publish: Publish = spec.publish if spec else host.publish
        self.asker: Asker | None = spec.asker if spec else host.asker
        self.client, self.policy = project.client, project.policy(permissions)
        self.news: list[str] = []
        """What the model is told before its next step."""
        self.hooks = Hooks(
            lambda: project.config.hooks, ledger, project.location, host.home, host.env,
            host.masker, self.publish, lambda: permissions.mode, checkout.confine_hook,
            self.news.append,
        )  # fmt: skip
        self.prefix, self._build_prefix = RequestPrefix(), build_prefix
        self.prompt_revision = 0
        """Raise it to have the instructions, notes and skills read again for the next request."""
        self._warned: set[str] = set()
        self.harness: Json = {}
        """The settings as they were last recorded."""
        self.harness_sha256: str | None = None
        self.window = ContextWindow(self)
        self._own_model: str | None = None
        ledger.on_entry = self._recorded
        if spec:
            self.policy.tools, self.policy.only_reads = frozenset(), spec.agent.read_only
            self.policy.commands = spec.agent.commands
        else:
            checkout.occupant = self

    def followed_by(self, ledger: Ledger, state: State | None = None) -> Conversation:
        """Build the checkout's next conversation, in this mode. The caller closes this one."""
        permissions = Permissions(self.policy.mode)
        return Conversation(self.checkout, ledger, permissions, self._build_prefix, state)

    @property
    def location(self) -> Project:
        return self.project.location

    @property
    def masker(self) -> Masker:
        return self.host.masker

    @property
    def settings(self) -> Settings:
        """The project's settings, with a subagent's own step limit and model."""
        settings = self.project.settings
        if self.spec is None:
            return settings
        if self.spec.agent.max_steps:
            settings = replace(settings, max_turns=self.spec.agent.max_steps)
        if self._own_model is None:
            return settings
        # A model named in the home's file would give way to the provider's own variable.
        from_home = tuple(name for name in settings.from_home if name != "model")
        chosen = self.spec.parent.client.chosen
        provider = chosen.backend if chosen else settings.provider
        return replace(settings, provider=provider, model=self._own_model, from_home=from_home)

    @property
    def model(self) -> ModelInfo:
        assert self.client.info, "a turn connects first"
        return self.client.info

    def use_own_model(self, model: str) -> None:
        """Give a subagent another model of the same provider, under the same limit on cost."""
        self._own_model = model
        self.client = self.project.client.sibling(lambda: self.settings)

    @cached_property
    def gate(self) -> Gate:
        """The gate. It is imported on first use, since the first screen needs none."""
        if spec := self.spec:
            from flywheel_core.gate.delegation import SubagentGate

            return SubagentGate(
                spec.parent.gate, spec.call_id, spec.agent.name, self.policy, self.ledger,
                self.asker, self.hooks,
            )  # fmt: skip
        from flywheel_core.gate.pipeline import Gate

        return Gate(
            self.policy, self.ledger, self.location, self.host.home, self.asker, self.hooks,
            self.publish, lambda: self.settings.undo_budget_mb << 20,
            lambda: self.checkout.occupant.gate, self.project.detected_checks,
        )  # fmt: skip

    @cached_property
    def language_servers(self) -> LanguageServers:
        from flywheel_core.agent.language_servers import LanguageServers

        return LanguageServers(self.checkout, self.state, bool(self.spec), self.warn_once)

    def upcoming_checks(self) -> list[str]:
        from flywheel_core.checks.detect import upcoming

        commands = upcoming(self.settings, self.location, self.host.env, self.project.config.shell)
        return [self.masker.mask(command) for command in commands]

    def _recorded(self, entry: e.Entry) -> None:
        self.state.apply(entry)
        self.publish(Recorded(entry))

    def set_mode(self, mode: Mode) -> None:
        if self.state.latest("mode") != e.ModeSet(mode):
            self.ledger.append(e.ModeSet(mode))
        self.policy.permissions.mode = mode
        self.host.on_change()

    def tell(self, topic: str, text: str) -> None:
        """Give the model a note that holds until the next on its topic, unless it has that one."""
        if self.state.messages.told.get(topic) != text:
            self.ledger.append(e.ModelTold(text, topic))

    def warn_once(self, text: str, level: Literal["info", "warning"] = "warning") -> None:
        """Show a notice, unless this conversation has shown it."""
        if text not in self._warned:
            self._warned.add(text)
            self.publish(Notice(text, level))

    def activity(self, activity: str) -> AbstractContextManager[None]:
        """Show an activity while the block runs. For a subagent, the parent's stays on show."""
        if self.spec is None:
            return self.host.activity(activity)
        self.host.on_change()
        return nullcontext()

    async def current_prefix(self) -> RequestPrefix:
        return await self._build_prefix(self)

    async def load_prefix(self) -> None:
        self.prefix = await self.current_prefix()

    def record_servers(self) -> None:
        """Append any change in the MCP servers' state to the ledger."""
        ledger = self.spec.parent.ledger if self.spec else self.ledger
        for payload in self.project.mcp.unrecorded(ledger):
            ledger.append(payload)

    async def fire(self, event: str, match: str = "", **fields: object) -> HookAnswer:
        """Run the hooks for an event between steps, and pass what they add on to the model."""
        answer = await self.hooks.fire(event, match, **fields)
        if answer.context:
            self.ledger.append(e.ModelTold(answer.context))
        return answer

    async def permitted(self, action: Action, call_id: str) -> Verdict:
        """Decide on an address that a call was redirected to."""
        call = ToolCall(call_id, action.tool, {"url": action.url})
        verdict, _ = await self.gate.decide(call, action)
        await self.ledger.save()
        return verdict

    def rewind(self, to: int) -> None:
        """Return the conversation to just before entry `to`."""
        self.ledger.append(e.Rewound(to))
        self.harness = {}

    @property
    def hidden(self) -> Callable[[str], bool] | None:
        """A test of whether a path is hidden from the model's tools."""
        policy, by_rule = self.policy, self.policy.rules.hidden
        return lambda path: (
            policy.is_credential(path)
            or (self.project.holds_home and policy.in_home(path))
            or bool(by_rule and by_rule(path))
        )

    def tool_context(self, call_id: str, room: int) -> ToolContext:
        from flywheel_core.tools.base import ToolContext

        seen = self.state.messages.seen
        policy, in_project = self.policy, self.hidden

        def hidden(path: str) -> bool:
            # A search may start above Flywheel's home, even if the project does not hold it.
            return policy.in_home(path) or bool(in_project and in_project(path))

        parts = (self.checkout.workspace, self.masker, self.publish, seen, hidden, room)
        return ToolContext(
            call_id, *parts, observe=self.checkout.observe, shared=self.checkout.shared_files,
            has_jobs="processes" in self.prefix.tools,
        )  # fmt: skip

    async def close(self) -> None:
        """Close what is this conversation's alone. The checkout and the project go on."""
        try:
            await self.hooks.close()
            if self.client is not self.project.client:
                await self.client.close()
        finally:
            await self.ledger.close()
