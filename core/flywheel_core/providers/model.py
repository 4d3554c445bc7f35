"""A connected model: what is the same whichever provider answers."""

import logging
import os
from collections.abc import Awaitable, Callable, Mapping
from typing import Protocol

from msgspec.structs import replace

from flywheel_core.model.errors import ModelError, ModelFault
from flywheel_core.model.events import Notice, Publish
from flywheel_core.model.messages import (
    Adaptations,
    AssistantMessage,
    Completion,
    ModelInfo,
    Request,
    ToolCall,
    ToolMessage,
)
from flywheel_core.providers.catalog import Quirk
from flywheel_core.providers.facts import efforts_left
from flywheel_core.providers.failures import UNPARSED_CALL, Failure
from flywheel_core.providers.history import Repair, after_reset
from flywheel_core.providers.recovery import REMEDIES, Recovery, effects, quirks_of
from flywheel_core.providers.retry import unattended
from flywheel_core.providers.schema_calls import JsonWatcher, as_json, reply_schema
from flywheel_core.providers.sending import Sending
from flywheel_core.providers.wires.base import Profile
from flywheel_core.providers.wires.text_calls import CallWatcher, as_text

log = logging.getLogger("flywheel.providers")

_WORTH_SAYING: Mapping[Quirk, str] = {
    "no_tools": "This model has no tool support, so its calls are {form}.",
    "bad_calls": "This model's calls keep arriving broken, so they are now {form}.",
    "cuts_prompts": (
        "This is Ollama's OpenAI-compatible address, where the window cannot be set and a long "
        "prompt is cut without a word. Use --backend ollama instead."
    ),
    "no_thinking": "This model does not take a thinking setting, so it is left out.",
    "no_effort": "This model does not take an effort level, so it is left out.",
    "no_temperature": "This model does not take a temperature, so it is left out.",
}
_BROKEN_IN_A_ROW = 2


class ReplySource(Protocol):
    """Where replies come from: a server, a program or the demo's script."""

    @property
    def secrets(self) -> tuple[str, ...]: ...

    def encode(self, request: Request, profile: Profile) -> object:
        """What `send` would send, for comparison. A constant if no adaptation applies."""

    async def send(self, request: Request, profile: Profile, publish: Publish) -> Completion:
        """Make one attempt. Raises `Failure`."""

    async def list_models(self) -> list[str]: ...

    async def close(self) -> None: ...


class Model:
    """Gets replies from one model, with retries and recovery from refusals."""

    def __init__(
        self,
        info: ModelInfo,
        source: ReplySource,
        profile: Profile,
        env: Mapping[str, str],
        advice: Callable[[ModelFault], str],
        sign_in: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self.info = replace(info, calls=profile.calls)
        self._source = source
        self._profile = profile
        self._in_use = profile, Repair(info, profile.quirks)
        self._lacks = Adaptations()
        """The options that the server has refused, in any conversation."""
        self._announced: set[tuple[str, ...]] = {()}
        self._endless = unattended(env)
        self._advice, self._sign_in = advice, sign_in
        self._effort_told: str | None = profile.settings.effort
        self._call_ids: set[str] = set()
        self._broken = 0
        """Replies in a row whose calls could not be read."""
        asked: Mapping[Quirk, bool] = {
            "cuts_prompts": True,
            "no_tools": profile.settings.tool_calls == "auto",
            "no_thinking": profile.settings.enable_extended_thinking,
            "no_effort": profile.settings.effort is not None,
            "no_temperature": profile.settings.temperature is not None,
        }
        self._untold = [quirk for quirk in asked if asked[quirk] and quirk in profile.quirks]

    @property
    def secrets(self) -> tuple[str, ...]:
        return self._source.secrets

    @property
    def takes_tools(self) -> bool:
        return "no_tools" not in self._profile.quirks

    @property
    def effort(self) -> str | None:
        """The effort level that is sent, which may be the nearest to the one asked for."""
        return self._in_use[0].effort

    async def reply(self, request: Request, publish: Publish, tries: int = 0) -> Completion:
        """Return one whole reply. Raises ModelError, with the next step, if there is none.

        `tries`, if given, replaces the usual limit on attempts.
        """
        if request.adapted_for not in ("", self.info.label):
            request = replace(request, adapted=Adaptations())
        start = request.adapted
        if new := tuple(name for name in self._lacks.kept if name not in start.kept):
            start = replace(start, kept=start.kept + new, reason=start.reason or self._lacks.reason)
        sending = Sending(
            lambda adapted, publish: self._attempt(
                request if adapted == request.adapted else after_reset(request), adapted, publish
            ),
            publish,
            self._endless and not tries,
            tries,
        )

        def encode(adapted: Adaptations, reset: bool) -> object:
            sent = after_reset(request) if reset else request
            return self._source.encode(*self._prepared(sent, adapted))

        recovery = Recovery(start, sending.send, encode)
        sending.has_remedy = recovery.has_remedy
        answered_before = any(
            isinstance(each, AssistantMessage) and each.model == self.info.model
            for each in request.messages
        )
        try:
            try:
                completion, adapted = await recovery.run(request, answered_before)
            except Failure as failure:
                if not (failure.unexplained and failure.fault == "rejected"):
                    raise
                completion, adapted = await sending.wait_out(start), start
        except Failure as failure:
            raise explained(failure, self._advice) from None
        log.debug("%s stopped with %s, %s", self.info.label, completion.stop, completion.usage)
        self._keep(adapted, start, publish)
        completion = replace(completion, adapted=None if adapted == request.adapted else adapted)
        return self._with_unique_ids(completion, request)

    async def sign_in(self) -> None:
        """Run the key command, if there is one, so that `secrets` holds its key."""
        try:
            if self._sign_in:
                await self._sign_in()
        except Failure as failure:
            raise explained(failure, self._advice) from None

    async def list_models(self) -> list[str]:
        try:
            return await self._source.list_models()
        except Failure as failure:
            raise explained(failure, self._advice) from None

    async def close(self) -> None:
        await self._source.close()

    def _keep(self, adapted: Adaptations, start: Adaptations, publish: Publish) -> None:
        """Remember the options that the server lacks, and tell the user what has changed."""
        proven = quirks_of(adapted.kept) - set(adapted.unproven)
        options = sorted(quirk for quirk in proven if REMEDIES[quirk].kind != "history")
        self._lacks = Adaptations(tuple(options), (), adapted.reason)
        self.info = replace(self.info, calls=self._adapted(adapted)[0].calls)
        narrowing = adapted.unproven and start.unproven and len(self._announced) > 1
        if adapted.kept in self._announced or narrowing:
            return
        self._announced.add(adapted.kept)
        until = "Until the model changes"
        if adapted.unproven:
            until = "While the next requests narrow down the cause"
        which = "an earlier" if adapted == start else "a"
        refused = f"{self.info.label} refused {which} request ({adapted.reason})."
        publish(Notice(f"{refused} {until}: {effects(adapted, self._form)}.", "warning"))

    def _adapted(self, adapted: Adaptations) -> tuple[Profile, Repair]:
        quirks = self._profile.quirks | quirks_of(adapted.kept)
        if quirks != self._in_use[0].quirks:
            profile = replace(self._profile, quirks=quirks, encoded={})
            self._in_use = profile, Repair(self.info, quirks)
        return self._in_use

    def _prepared(self, request: Request, adapted: Adaptations) -> tuple[Request, Profile]:
        """The request and profile for the source, with calls in the form that the model uses."""
        profile, repair = self._adapted(adapted)
        request = repair(request)
        if profile.calls == "schema" and request.tools:
            return as_json(request), replace(profile, schema=reply_schema(request.tools))
        return as_text(request) if profile.calls in ("text", "schema") else request, profile

    async def _attempt(
        self, request: Request, adapted: Adaptations, publish: Publish
    ) -> Completion:
        """Send the request, and again at once if calls are to follow a schema from now on."""
        while True:
            while self._untold:
                publish(Notice(_WORTH_SAYING[self._untold.pop()].format(form=self._form)))
            try:
                completion = await self._send(request, adapted, publish)
            except Failure as failure:
                if self._step_effort(failure, adapted):
                    continue
                if UNPARSED_CALL.search(failure.said) and self._count_broken_calls(adapted):
                    continue
                raise
            self._tell_effort(publish)
            calls = [part for part in completion.parts if isinstance(part, ToolCall)]
            if any(not call.malformed for call in calls):
                self._broken = 0
            elif calls and completion.stop == "tool_use":  # No schema mends one that was cut off.
                self._count_broken_calls(adapted)
            return completion

    async def _send(self, request: Request, adapted: Adaptations, publish: Publish) -> Completion:
        sent, profile = self._prepared(request, adapted)
        if profile.calls == "native" or not request.tools:
            return await self._source.send(sent, profile, publish)
        watcher = (JsonWatcher if profile.schema else CallWatcher)(request.tools, publish)
        completion = await self._source.send(sent, profile, watcher)
        return replace(watcher.finish(completion), stop_detail=completion.stop_detail)

    def _step_effort(self, failure: Failure, adapted: Adaptations) -> bool:
        """True if the effort level was refused, and the nearest other one is used from now on."""
        profile, repair = self._adapted(adapted)
        if failure.fault != "rejected" or not profile.effort:
            return False
        if left := efforts_left(failure.said, profile.effort, profile.facts.efforts):
            self._profile = replace(self._profile, facts=replace(profile.facts, efforts=left))
            self._in_use = replace(profile, facts=self._profile.facts), repair
        return bool(left)

    def _tell_effort(self, publish: Publish) -> None:
        if self.effort not in (None, self._effort_told):
            self._effort_told, asked = self.effort, self._profile.settings.effort
            publish(Notice(f"This model has no {asked} effort level, so {self.effort} is used."))

    def _count_broken_calls(self, adapted: Adaptations) -> bool:
        """True if that was one too many, and replies follow a schema from now on."""
        self._broken += 1
        profile, _ = self._adapted(adapted)
        if self._broken < _BROKEN_IN_A_ROW or profile.calls != "auto":
            return False
        if "no_schema" in profile.quirks:
            return False
        self._profile = replace(self._profile, quirks=self._profile.quirks | {"bad_calls"})
        self.info = replace(self.info, calls="schema")
        self._untold.append("bad_calls")
        return True

    @property
    def _form(self) -> str:
        return "held to a JSON schema" if self.info.calls == "schema" else "written as text"

    def _with_unique_ids(self, completion: Completion, request: Request) -> Completion:
        """Some servers give no ids, and some start again from the same one in every reply."""
        used = self._call_ids
        used.update(m.call_id for m in request.messages if isinstance(m, ToolMessage))
        parts = []
        for part in completion.parts:
            if isinstance(part, ToolCall):
                if not part.id or part.id in used:
                    part = replace(part, id=f"call_{os.urandom(12).hex()}")
                used.add(part.id)
            parts.append(part)
        return replace(completion, parts=tuple(parts))


def explained(failure: Failure, advice: Callable[[ModelFault], str]) -> ModelError:
    """Return the error to show for a failure: its cause, then the next step."""
    return ModelError(failure.fault, str(failure), advice(failure.fault))
