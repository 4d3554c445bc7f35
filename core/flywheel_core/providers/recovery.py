"""Finds a form of a refused request that the server accepts.

The search needs no knowledge of a server's wording. A refusal that names a field only moves that
field's adaptation to the front.
"""

import logging
import re
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from flywheel_core.model.messages import Adaptations, Completion, Request
from flywheel_core.providers.catalog import Quirk
from flywheel_core.providers.failures import Failure
from flywheel_core.util.patterns import regex

GUESSES = 5
"""Extra requests for a refusal that names nothing. The last one changes everything at once."""

log = logging.getLogger("flywheel.providers")


class Remedy(Struct, frozen=True):
    """One change to a request that may get it accepted."""

    names: str
    """A pattern for the field or feature, as a refusal might name it."""
    effect: str
    """What the user is told."""
    kind: Literal["history", "option", "alternative"] = "option"
    """An alternative says the same in another way, and is tried only when a refusal names it."""


_REASONING = r"signature|encrypted|reasoning_(content|details)|thinking.? block|different convers"
_TOOLS_OR_REASONING = r"tools with reasoning"
REMEDIES: Mapping[Quirk, Remedy] = {
    "old_reasoning": Remedy(_REASONING, "the reasoning stored so far is not sent back", "history"),
    "no_reasoning": Remedy(_REASONING, "stored reasoning is not sent back", "history"),
    "no_images": Remedy(r"image|\bvision|multimodal", "images are replaced by notes", "history"),
    "plain_history": Remedy(
        r"call.?id|\broles?\b",
        "call ids are shortened, and a filler reply separates tool results from user messages",
        "history",
    ),
    "use_responses": Remedy(
        rf"{_TOOLS_OR_REASONING}|/responses|responses api",
        "the Responses API is used",
        "alternative",
    ),
    "tools_or_reasoning": Remedy(_TOOLS_OR_REASONING, "reasoning is switched off", "alternative"),
    "use_chat": Remedy(
        r"operation|responses|resource not found", "Chat Completions is used", "alternative"
    ),
    "completion_tokens": Remedy(
        r"max_completion_tokens", "the limit is sent as max_completion_tokens", "alternative"
    ),
    "thinking_budget": Remedy(
        r"adaptive|thinking.?level", "thinking is asked for with a token budget", "alternative"
    ),
    "no_stream_options": Remedy(r"stream_options|eager_input", "streaming options are left out"),
    "no_cache": Remedy(r"cach(e|ing)", "the prompt is not marked for caching"),
    "no_temperature": Remedy(r"temperature", "the temperature is left out"),
    "no_seed": Remedy(r"\bseed", "the seed is left out"),
    "no_effort": Remedy(r"effort", "the effort level is left out"),
    "no_thinking": Remedy(r"think|reasoning|encrypted", "the thinking settings are left out"),
    "short_replies": Remedy(r"max.?tokens|maximum tokens", "replies are limited to 8,192 tokens"),
    "no_tools": Remedy(
        r"(support|enable).{0,20}(tool|function)|(tool|function).{0,30}not (support|enabled)"
        r"|--jinja",
        "tool calls are {form}",
    ),
    "no_schema": Remedy(
        r"response_format|json.schema|structured output|invalid format|grammar",
        "replies are not held to a JSON schema",
    ),
}
"""In the order in which they are tried."""

_COSTLIEST_FIRST: tuple[Quirk, ...] = ("no_tools", "no_images", "no_thinking", "no_reasoning")
_UNTESTABLE: tuple[Quirk, ...] = ("old_reasoning", "no_reasoning")
"""Any change leaves out the reasoning so far, so a request without these shows nothing."""
_LACKS = regex(r"(not |n't |un|that )support|not allow|requires --|resource not found")

Send = Callable[[Adaptations, bool], Awaitable[Completion]]
"""Sends the request with these adaptations. The flag says whether passing trouble is retried."""


def quirks_of(names: Iterable[str]) -> frozenset[Quirk]:
    """The adaptations among `names`. A ledger from a later release may hold others."""
    return frozenset(quirk for quirk in REMEDIES if quirk in names)


def effects(adapted: Adaptations, form: str, *kinds: str) -> str:
    """Describe the adaptations, or only those of some kinds. `form` is that of tool calls."""
    kept = (remedy for quirk, remedy in REMEDIES.items() if quirk in adapted.kept)
    return "; ".join(r.effect.format(form=form) for r in kept if not kinds or r.kind in kinds)


def note_for_model(adapted: Adaptations, told_before: bool) -> str:
    """Tell the model how its history is changed. Empty if there is nothing to tell."""
    if changes := effects(adapted, "", "history"):
        return f"Your server refused a request, so this conversation is sent changed: {changes}."
    return "This conversation is sent unchanged again." if told_before else ""


def named_in(failure: Failure) -> list[Quirk]:
    """The adaptations whose field the failure names."""
    # Some servers report a missing feature with status 403, 404 or 500.
    lacks = failure.fault in ("server", "not_found", "auth") and _LACKS.search(failure.said)
    if failure.status == 401 or not (failure.fault == "rejected" or lacks):
        return []
    return [quirk for quirk, remedy in REMEDIES.items() if re.search(remedy.names, failure.said)]


class Recovery:
    """Sends one request, and other forms of it until one is accepted."""

    def __init__(
        self, start: Adaptations, send: Send, encode: Callable[[Adaptations, bool], object]
    ) -> None:
        """`encode` returns what would be sent. Its flag leaves out the reasoning so far."""
        self._base, self._send, self._encode = start, send, encode
        self._tried: set[Quirk] = set()

    def has_remedy(self, failure: Failure) -> bool:
        """Whether the failure names something that can still be changed."""
        return self._next_named(failure) is not None

    async def run(self, request: Request, answered_before: bool) -> tuple[Completion, Adaptations]:
        """Return the reply and the adaptations that got it. Raises the refusal if none does.

        `answered_before` says that this model has replied in this conversation.
        """
        if accepted := await self._narrow():
            return accepted
        try:
            return await self._send(self._base, True), self._base
        except Failure as first:
            failure = first
        if failure.fault == "overflow" and request.last_resort and self._changes("no_images"):
            trial = self._with(["no_images"], failure)
            return await self._send(trial, True), trial
        while quirk := self._next_named(failure):
            self._tried.add(quirk)
            trial = self._with([quirk], failure)
            if isinstance(outcome := await self._try(trial, True), Completion):
                return outcome, trial
            if outcome.fault != "not_found" and quirk not in (names := named_in(outcome)) and names:
                self._base, failure = trial, outcome  # That one is settled, and there is another.
        if (failure.fault == "rejected" and failure.said) or failure.repeats:
            most = {"full": GUESSES, "short": GUESSES - 1, "none": 0}[request.search]
            for trial in self._guesses(failure, most) if most else ():
                if isinstance(outcome := await self._try(trial, not failure.repeats), Completion):
                    return outcome, trial
        elif failure.is_bare_denial and answered_before:
            if history := [q for q in self._useful("history") if q != "old_reasoning"]:
                trial = self._with(history, failure, proven=False)
                if isinstance(outcome := await self._try(trial, True), Completion):
                    return outcome, trial
            if failure.status == 403:
                failure.extended("If a firewall objects to the last messages, use /rewind.")
        raise failure

    async def _narrow(self) -> tuple[Completion, Adaptations] | None:
        """Try without one adaptation that may not be needed. A refusal shows that it is."""
        base = self._base
        if not base.unproven:
            return None
        first, rest = base.unproven[:1], base.unproven[1:]
        self._base = replace(base, unproven=rest)
        # If the first is needed, it is most likely the only one.
        for dropped, unproven in [(first, rest), (rest, ())][: 1 + bool(rest)]:
            kept = tuple(name for name in base.kept if name not in dropped)
            trial = Adaptations(kept, unproven, base.reason)
            if isinstance(outcome := await self._try(trial, True), Completion):
                return outcome, trial
        return None

    async def _try(self, trial: Adaptations, patient: bool) -> Completion | Failure:
        """Return the reply or the refusal. Raises a failure that no other form would avoid."""
        log.debug("trying with %s", ", ".join(trial.kept) or "no adaptation")
        try:
            return await self._send(trial, patient)
        except Failure as failure:
            refused = failure.fault in ("rejected", "not_found") or named_in(failure)
            internal = failure.repeats or (failure.fault == "server" and not patient)
            if refused or internal or failure.is_bare_denial:
                return failure
            raise

    def _next_named(self, failure: Failure) -> Quirk | None:
        return next(
            (q for q in named_in(failure) if q not in self._tried and self._changes(q)), None
        )

    def _guesses(self, failure: Failure, most: int) -> Iterator[Adaptations]:
        """The request unchanged, then with one adaptation at a time, then with all of them."""
        useful = self._useful("history")
        if not failure.repeats:
            useful += self._useful("option")
            yield self._base
        both = "old_reasoning" in useful
        singles = [q for q in useful if q not in self._tried and not (both and q == "no_reasoning")]
        doubtful = failure.repeats or failure.unexplained  # An outage may just have passed.
        for quirk in singles[: most - 2]:
            yield self._with([quirk], failure, proven=not doubtful or quirk in _UNTESTABLE)
        everything: list[Quirk] = [quirk for quirk in useful if quirk != "old_reasoning"]
        if "no_tools" in everything and "no_schema" not in everything:
            as_text = self._with(["no_tools", "no_schema"], failure)
            if self._encode(as_text, True) != self._encode(self._with(["no_tools"], failure), True):
                everything.append("no_schema")
        if len(everything) > 1 or (everything and both):
            yield self._with(everything, failure, proven=False)

    def _useful(self, kind: str) -> list[Quirk]:
        return [q for q, remedy in REMEDIES.items() if remedy.kind == kind and self._changes(q)]

    def _with(self, quirks: Sequence[Quirk], failure: Failure, proven: bool = True) -> Adaptations:
        ranked = dict.fromkeys([*(q for q in _COSTLIEST_FIRST if q in quirks), *quirks])
        unproven = (*self._base.unproven, *(() if proven else ranked))
        return Adaptations((*self._base.kept, *quirks), unproven, failure.quoted)

    def _changes(self, quirk: Quirk) -> bool:
        """Whether the adaptation makes a difference to this request."""
        base = self._base
        if quirk in base.kept:
            return False
        trial = replace(base, kept=(*base.kept, quirk))
        return self._encode(trial, quirk == "old_reasoning") != self._encode(base, False)
