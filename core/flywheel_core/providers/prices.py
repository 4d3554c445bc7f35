"""Estimated cost, from the user's settings or the table that genai-prices bundles."""

from flywheel_core.config.settings import Settings
from flywheel_core.model.messages import Usage
from flywheel_core.providers.catalog import all_backends
from flywheel_core.providers.wires.base import given


def estimate(backend: str, model: str, usage: Usage, settings: Settings) -> float | None:
    """Dollars, or None if the price is unknown. Counts that were not reported cost nothing.

    The first use of the table takes most of a second: call this in a thread.
    """
    read, written, cached = usage.input or 0, usage.output or 0, usage.cached or 0
    if price := settings.prices.get(f"{backend}/{model}") or settings.prices.get(model):
        cached_price = price.input if price.cached is None else price.cached
        return (
            (read - cached) * price.input + cached * cached_price + written * price.output
        ) / 1e6
    row = all_backends(settings.providers).get(backend)
    if row is None:
        return None
    # Ollama names the models that it relays to its hosted service NAME:cloud or NAME-cloud.
    if row.kind == "demo" or (row.kind == "local" and not model.endswith((":cloud", "-cloud"))):
        return 0.0
    if row.price_list is None:
        return None

    import genai_prices

    counts = given(
        input_tokens=read,
        output_tokens=written,
        cache_read_tokens=usage.cached,
        cache_write_tokens=usage.cache_written,
    )
    try:
        cost = genai_prices.calc_price(
            genai_prices.Usage(**counts), model, provider_id=row.price_list
        )
    except (LookupError, ValueError):
        return None
    return float(cost.total_price)
