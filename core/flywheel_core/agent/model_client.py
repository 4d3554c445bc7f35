"""The session's model, its fallback and summary models, and the limit on what they may cost."""

import asyncio
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from flywheel_core.config.settings import CONNECTION, Settings, taking_effect
from flywheel_core.model.delegated import Spent
from flywheel_core.model.errors import ConfigError, LimitReached, ModelError
from flywheel_core.model.events import Event, Notice, Publish, Retrying, TextDelta, ThinkingDelta
from flywheel_core.model.messages import Completion, ModelInfo, Request, Usage
from flywheel_core.project.project import Project
from flywheel_core.secrets.keys import Keys
from flywheel_core.secrets.masking import Masker
from flywheel_core.util.text import one_line

if TYPE_CHECKING:
    from flywheel_core.providers.model import Model
TRIES_BEFORE_FALLBACK = 3
_FALLS_BACK = ("server", "overloaded", "rate_limit", "quota", "not_found", "retired")
_MODELS_NAMED = 12


class ModelGone(ModelError):
    """The provider does not serve this model, and lists others."""

    def __init__(self, info: ModelInfo, offered: list[str]) -> None:
        from difflib import SequenceMatcher

        offered = sorted(
            offered, key=lambda name: -SequenceMatcher(None, name[:99], info.model[:99]).ratio()
        )
        self.offered = offered
        """The most similar ids come first."""
        self.cause = f"{info.backend} does not offer {one_line(info.model)}. It may be retired."
        names = ", ".join(one_line(name) for name in offered[:_MODELS_NAMED])
        more = len(offered) - _MODELS_NAMED
        rest = f", and {more} more that /model lists" if more > 0 else ""
        super().__init__("not_found", self.cause, f"Choose one with --model: {names}{rest}.")


class RunCost:
    """The estimated dollars of one run, which all of its connections add to."""

    def __init__(self) -> None:
        self.dollars: float | None = 0.0
        """None once a call could not be priced."""


class ModelClient:
    """Connects when first used, and again when the settings name another model."""

    def __init__(
        self,
        home: Path,
        env: Mapping[str, str],
        masker: Masker,
        settings: Callable[[], Settings],
        project: Project,
        spent: RunCost | None = None,
    ) -> None:
        self.info: ModelInfo | None = None
        """The model that answers now: the chosen one, or its fallback."""
        self._home, self._env, self._masker, self._settings = home, env, masker, settings
        self._project, self._spent = project, spent or RunCost()
        self._private = (project.root, *project.extra, home)
        self._model: Model | None = None
        self._connected_with: list[object] = []
        self._connecting = asyncio.Lock()
        self._helpers: dict[tuple[str | None, str | None], ModelClient] = {}
        self._standing_in: ModelClient | None = None

    @property
    def chosen(self) -> ModelInfo | None:
        """The model that the settings name, even while its fallback answers."""
        return self._model.info if self._model else None

    def share_limit(self, other: "ModelClient") -> None:
        """Count this connection's cost toward the same limit as `other`'s."""
        self._spent = other._spent

    def sibling(self, settings: Callable[[], Settings]) -> "ModelClient":
        """A second connection, under the same limit on cost."""
        return ModelClient(
            self._home, self._env, self._masker, settings, self._project, self._spent
        )

    async def connect(self, settings: Settings | None = None, look_up: bool = False) -> "Model":
        """Connect, unless these settings already are. On failure the old model stays.

        Without `look_up`, no hosted provider is called.
        """
        async with self._connecting:
            settings = settings or self._settings()
            wanted = [getattr(settings, name) for name in taking_effect("connection")]
            old, same = self._model, wanted == self._connected_with
            if old and same and (old.info.looked_up or not look_up):
                return old
            from flywheel_core.providers.connect import connect

            if old and same:  # A server that has started since must not change the choice.
                settings = replace(settings, provider=old.info.backend)
            keys = Keys(self._home, self._env)
            model = await connect(settings, self._env, keys, self._private, self._home, look_up)
            self._masker.learn(*model.secrets)
            self._model, self._connected_with = model, wanted
            self.info, self._standing_in = model.info, None
            if old:
                await old.close()
            return model

    async def prepare(self) -> None:
        """Get the chosen model ready for a turn. Raises ConfigError if --max-cost needs a price."""
        from flywheel_core.providers.catalog import all_backends, named_row

        model = await self.connect(look_up=True)
        await model.sign_in()  # Now, or the turn's first text would be recorded with the key in it.
        self._masker.learn(*model.secrets)
        info = model.info
        self.info, self._standing_in = info, None
        settings = self._settings()
        rows = all_backends(settings.providers)
        for name in filter(None, (settings.fallback_provider, settings.summary_provider)):
            named_row(rows, name)  # A mistyped name is reported now, not when it is needed.
        if not settings.max_cost or rows[info.backend].reports_cost:
            return
        if await self._price(info, Usage(1, 1)) is None:
            raise ConfigError(
                f"--max-cost cannot be kept: the price of {info.label} is unknown. "
                'Give it under "prices" in settings.json, or drop the limit.'
            )

    async def reply(self, request: Request, publish: Publish) -> Completion:
        """Get one reply, from the fallback if need be. Afterwards `info` says who answered."""
        settings = self._settings()
        has_fallback = self._has_fallback(settings)
        begun = False

        def watched(event: Event) -> None:
            nonlocal begun
            begun = isinstance(event, TextDelta | ThinkingDelta)
            publish(event)

        if (answering := self._standing_in) is None:
            try:
                tries = TRIES_BEFORE_FALLBACK if has_fallback else 0
                completion = await self._own_reply(request, watched, tries)
                self.info = self.chosen
                return completion
            except ModelError as error:
                if not has_fallback or error.fault not in _FALLS_BACK:
                    raise await self._with_current_models(error) from None
                answering = await self._fall_back(error, begun, publish)
        completion = await answering._own_reply(request, publish)
        self.info = answering.chosen
        return completion

    async def summarise(self, request: Request, publish: Publish) -> tuple[Completion, ModelInfo]:
        """Get a reply from the summary model, or else the usual one, and say which it was."""
        settings = self._settings()
        if settings.summary_model or settings.summary_provider:
            writer = self._helper(settings.summary_provider, settings.summary_model)
            try:
                await writer.prepare()
                completion = await writer._own_reply(request, publish, TRIES_BEFORE_FALLBACK)
            except (ModelError, ConfigError) as error:
                if isinstance(error, ModelError) and error.fault == "overflow":
                    raise
                said = "The summary model cannot be used, so the main model writes this summary."
                publish(Notice(f"{said} {error}", "warning"))
            else:
                assert writer.chosen
                return completion, writer.chosen
        completion = await self.reply(request, publish)
        assert self.info
        return completion, self.info

    async def close(self) -> None:
        for helper in self._helpers.values():
            await helper.close()
        if self._model:
            await self._model.close()

    def _has_fallback(self, settings: Settings) -> bool:
        """Whether one is named, other than the chosen model itself, as it may be after /model."""
        provider, model, own = settings.fallback_provider, settings.fallback_model, self.chosen
        same = (
            own and model == own.model and (provider or own.backend).lower() == own.backend.lower()
        )
        return bool(provider or model) and not same

    def _helper(self, provider: str | None, model: str | None) -> "ModelClient":
        """Return the client for a fallback or summary model."""

        def settings() -> Settings:
            assert self.chosen, "a turn connects first"
            own, usual = self._settings(), self.chosen.backend
            if provider and provider.lower() != usual.lower():
                # The address and the key belong to the usual provider, and must not go along.
                own = replace(own, **dict.fromkeys((*CONNECTION, "context_window")), from_home=())
            from_home = tuple(name for name in own.from_home if name != "model")
            return replace(own, provider=provider or usual, model=model, from_home=from_home)

        return self._helpers.setdefault((provider, model), self.sibling(settings))

    async def _fall_back(self, error: ModelError, begun: bool, publish: Publish) -> "ModelClient":
        settings = self._settings()
        fallback = self._helper(settings.fallback_provider, settings.fallback_model)
        try:
            await fallback.prepare()
        except (ModelError, ConfigError) as problem:
            why = f"{error} The fallback model cannot be used: {problem}"
            raise ModelError(error.fault, why) from None
        assert self.chosen and fallback.chosen
        self.info, self._standing_in = fallback.chosen, fallback
        cause = str(error).removesuffix(error.next_step).strip()
        if begun:  # What had arrived of a reply is void.
            publish(Retrying(1, None, 0, "The reply broke off."))
        names = f"{fallback.chosen.label} stands in for {self.chosen.label}"
        publish(Notice(f"{cause} {names} until this turn ends.", "warning"))
        return fallback

    async def _with_current_models(self, error: ModelError) -> ModelError:
        """Return ModelGone in place of `error`, if the listing shows that this is the cause."""
        from flywheel_core.providers.catalog import all_backends

        if error.fault not in ("not_found", "retired") or not self._model:
            return error
        info = self._model.info
        if all_backends(self._settings().providers)[info.backend].kind == "local":
            return error  # There a model is not retired, but yet to be downloaded.
        try:
            offered = await self._model.list_models()
        except ModelError:
            return error
        # A listing may lag behind the refusal.
        others = [name for name in offered if name != info.model]
        gone = error.fault == "retired" or others == offered
        return ModelGone(info, others) if gone and others else error

    async def _own_reply(self, request: Request, publish: Publish, tries: int = 0) -> Completion:
        model = self._model
        assert model, "a turn connects first"
        limit, spent = self._settings().max_cost, self._spent
        is_free = limit and model.info.local and await self._price(model.info, Usage(1, 1)) == 0
        if limit and not is_free and spent.dollars is None:
            raise LimitReached(
                "Stopped: a call reported no usage or cost, so --max-cost cannot be kept."
            )
        if limit and not is_free and spent.dollars and spent.dollars >= limit:
            raise LimitReached(
                f"Stopped at an estimated ${spent.dollars:.4f}; --max-cost is ${limit:g}."
            )
        try:
            completion = await model.reply(request, publish, tries)
        finally:
            self._masker.learn(*model.secrets)  # A command or a cloud may have given a new key.
        if limit and (completion.usage or not is_free):
            price = await self._price(model.info, completion.usage)
            spent.dollars = (
                None if price is None or spent.dollars is None else spent.dollars + price
            )
        return completion

    async def _price(self, info: ModelInfo, usage: Usage | None) -> float | None:
        from flywheel_core.providers.prices import pricer

        call = Spent(info.backend, info.model, usage, info.local)
        return await asyncio.to_thread(pricer(self._settings(), self._home), call)
