"""What a call cost.

The catalog that genai-prices bundles takes a third of a second to load, so price calls in a thread.
It is never updated over the network.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from pathlib import Path

from flywheel_core.config.settings import Settings
from flywheel_core.model.delegated import Spent
from flywheel_core.model.messages import Usage
from flywheel_core.providers.catalog import all_backends
from flywheel_core.providers.facts import Facts, Rates
from flywheel_core.providers.lookup import FactCache
from flywheel_core.providers.wires.base import given


def pricer(settings: Settings, home: Path) -> Callable[[Spent], float | None]:
    """Return a function that gives a call's cost in dollars, by the prices that are known now."""
    listed = cache(FactCache(home).listed)
    return lambda call: estimate(call, settings, listed(call.backend, call.model))


def estimate(call: Spent, settings: Settings, listed: Facts | None = None) -> float | None:
    """Return a call's cost in dollars, or None if its price or its usage is unknown.

    The user's own price comes first, then the cost that the provider reported. Otherwise a local
    model is free, and any other costs what its provider `listed`, or what the catalog says. Counts
    that were not reported cost nothing. A local server's model takes only a price that names the
    server, since a hosted model may have the same name.
    """
    backend, model, usage, listed = call.backend, call.model, call.usage, listed or Facts()
    if usage is None:
        return None
    row = all_backends(settings.providers).get(backend)
    # Ollama names the models that it relays to its hosted service NAME:cloud or NAME-cloud.
    runs_here = row and row.kind == "local" and not model.endswith((":cloud", "-cloud"))
    by_name = None if runs_here else settings.prices.get(model)
    if price := settings.prices.get(f"{backend}/{model}") or by_name:
        return _cost(usage, Rates(price.input, price.output, price.cached))
    if usage.cost is not None:
        return usage.cost
    if call.local or runs_here or (row and row.kind == "demo"):
        return 0.0
    if row is None:
        return None
    if listed.rates:
        return _cost(usage, listed.rates)
    if row.price_list is None:
        return None

    import genai_prices

    counts = given(
        input_tokens=usage.input or 0,
        output_tokens=usage.output or 0,
        cache_read_tokens=usage.cached,
        cache_write_tokens=usage.cache_written,
    )
    name = settings.base_models.get(model) or listed.base or model
    try:
        cost = genai_prices.calc_price(
            genai_prices.Usage(**counts), name, provider_id=row.price_list
        )
    except (LookupError, ValueError):
        return None
    return float(cost.total_price)


def _cost(usage: Usage, rates: Rates) -> float:
    cached, written = usage.cached or 0, usage.cache_written or 0
    return (
        ((usage.input or 0) - cached - written) * rates.input
        + cached * (rates.input if rates.cached is None else rates.cached)
        + written * (rates.input if rates.cache_written is None else rates.cache_written)
        + (usage.output or 0) * rates.output
    ) / 1e6
