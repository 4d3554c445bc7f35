"""Looking a hosted model up, in its provider's listing and the catalog, and remembering it."""

import asyncio
import hashlib
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

import msgspec
from msgspec import Struct

from flywheel_core.config.settings import Settings
from flywheel_core.providers.catalog import Backend
from flywheel_core.providers.facts import Facts, listed_facts
from flywheel_core.providers.failures import Failure
from flywheel_core.providers.server import MISSHAPEN, ModelServer
from flywheel_core.storage.home import read_small, write_private

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

_LOWEST_PRICE_STEP = 100_000
"""Compacting to stay below a lower step would lose more work than it saves money."""
LISTING_SECONDS = 5.0
_HOUR, _WEEK = 3600, 7 * 86_400


class _Remembered(Struct, frozen=True):
    asked: str
    """A digest of the address and base model that the facts hold for."""
    expires: float
    listed: Facts
    catalog: Facts


class FactCache:
    """Facts about hosted models, one small file each in the home. Any file may be deleted."""

    def __init__(self, home: Path) -> None:
        self._folder = home / "models"

    def listed(self, provider: str, model: str) -> Facts:
        """Return what the provider last said of this model. It reads a file."""
        known = self._read(provider, model)
        return known.listed if known else Facts()

    async def facts(
        self,
        row: Backend,
        model: str,
        settings: Settings,
        server: ModelServer | None,
        look_up: bool,
    ) -> tuple[Facts, bool]:
        """Return the model's facts, and whether they are current. `look_up` makes them so."""
        base = settings.base_models.get(model)
        asked = _digest(server.endpoint.url if server else "", base or "")
        known = await asyncio.to_thread(self._read, row.name, model)
        if known is None or known.asked != asked:
            known = _Remembered(asked, 0, Facts(), Facts())
        if look_up and known.expires < time.time():
            answer, catalog = await asyncio.gather(
                _ask(server, model), asyncio.to_thread(catalog_facts, row, base or model)
            )
            listed = known.listed if answer is None else answer
            if listed.base and not base:
                catalog = await asyncio.to_thread(catalog_facts, row, listed.base)
            lasts = _HOUR if answer is None else _WEEK
            known = _Remembered(asked, time.time() + lasts, listed, catalog)
            with suppress(OSError):  # The next start looks it up again.
                path = self._path(row.name, model)
                await asyncio.to_thread(write_private, path, msgspec.json.encode(known))
        return Facts(base=base) | known.listed | known.catalog, known.expires >= time.time()

    def _read(self, provider: str, model: str) -> _Remembered | None:
        with suppress(OSError, *MISSHAPEN):
            return msgspec.json.decode(read_small(self._path(provider, model)), type=_Remembered)
        return None

    def _path(self, provider: str, model: str) -> Path:
        return self._folder / f"{_digest(provider, model)}.json"


def _digest(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:32]


async def _ask(server: ModelServer | None, model: str) -> Facts | None:
    """Return what the provider says of `model`, or None if it gave no answer."""
    if server is None:
        return Facts()
    await server.sign_in()
    try:
        async with asyncio.timeout(LISTING_SECONDS):
            return await _listed(server, model)
    except Failure as failure:
        return Facts() if failure.fault == "not_found" else None  # Some have no listing.
    except (TimeoutError, *MISSHAPEN):
        return None


async def _listed(server: ModelServer, model: str) -> Facts:
    endpoint = server.endpoint
    if endpoint.backend.layout == "plain":
        return listed_facts((await server.listing()).get(model.removeprefix("models/"), {}))
    if endpoint.listing_url and ":application-inference-profile/" in model:
        profiles = endpoint.listing_url.partition("?")[0]
        profile = await server.look_up(f"{profiles}/{quote(model, safe='')}")
        return Facts(base=profile["models"][0]["modelArn"].rpartition("/")[2])
    return Facts()  # The clouds list names and nothing else.


def catalog_facts(row: Backend, model: str) -> Facts:
    """Return the model's window and price step: at this provider, or else at its maker."""
    from genai_prices.data_snapshot import get_snapshot

    catalog, name = get_snapshot(), model.rpartition("/")[2].lower()
    facts = Facts()
    for reference, price_list in ((model, row.price_list), (name, None)):
        with suppress(LookupError):
            facts |= _catalogued(catalog.find_provider_model(reference, None, price_list, None)[1])
        if facts.window:
            return facts
    # A maker of open models is often not in the catalog, but those who host them are.
    hosted = (each for host in catalog.providers for each in host.models)
    same = (each for each in hosted if each.id.rpartition("/")[2].lower() == name)
    windows = filter(None, (each.context_window for each in same))
    return facts | Facts(window=min(windows, default=None))


def _catalogued(model: "ModelInfo") -> Facts:
    price = getattr(model.get_prices(datetime.now(UTC)), "input_mtok", None)
    steps = (tier.start for tier in getattr(price, "tiers", ()))
    step = min((start for start in steps if start >= _LOWEST_PRICE_STEP), default=None)
    return Facts(window=model.context_window, price_step=step)
