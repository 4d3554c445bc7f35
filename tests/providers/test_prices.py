import pytest

from flywheel_core.config.nested import Price
from flywheel_core.config.settings import Settings
from flywheel_core.model.delegated import Spent
from flywheel_core.model.messages import Usage
from flywheel_core.providers import prices
from flywheel_core.providers.catalog import BACKENDS
from flywheel_core.providers.facts import Facts, Rates
from flywheel_core.providers.lookup import catalog_facts

pytestmark = pytest.mark.xdist_group("sdks")  # The table takes a second to load.

USAGE = Usage(input=100_000, output=10_000, cached=40_000)


def estimate(backend, model, usage, settings, listed=None, local=False):
    return prices.estimate(Spent(backend, model, usage, local), settings, listed)


def test_a_model_on_loopback_is_free_unless_the_user_or_the_server_gives_a_cost():
    assert estimate("openai", "gpt-4o", USAGE, Settings(), local=True) == 0
    assert estimate("openai", "gpt-4o", Usage(5, 5, cost=0.25), Settings(), local=True) == 0.25
    own = Settings(prices={"gpt-4o": Price(10, 100)})
    assert estimate("openai", "gpt-4o", USAGE, own, local=True) == pytest.approx(2)


def test_the_users_price_comes_first():
    settings = Settings(prices={"gpt-4o": Price(10, 100, 1), "ollama/m": Price(10, 100)})
    assert estimate("openai", "gpt-4o", USAGE, settings) == pytest.approx(0.6 + 0.04 + 1)
    assert estimate("ollama", "m", USAGE, settings) == pytest.approx(2)


def test_the_table_counts_cached_tokens_once():
    assert estimate("openai", "gpt-4o", USAGE, Settings()) == pytest.approx(0.15 + 0.05 + 0.1)


def test_local_is_free_and_unknown_is_not():
    assert estimate("ollama", "gpt-oss:20b", USAGE, Settings()) == 0
    for backend, model in (
        ("ollama", "x:120b-cloud"),
        ("openai", "scripted"),
        ("codex", "default"),
    ):
        assert estimate(backend, model, USAGE, Settings()) is None


@pytest.mark.parametrize(
    "row", [r for r in BACKENDS.values() if r.price_list], ids=lambda r: r.name
)
def test_each_default_model_has_a_price(row):
    if row.model and not row.reports_cost:
        assert estimate(row.name, row.model, USAGE, Settings()) > 0


@pytest.mark.parametrize(
    ("provider", "model", "window", "step"),
    [
        ("gemini", "gemini-4-carbon", 1_048_576, None),
        ("anthropic", "claude-sonnet-4-6", 1_000_000, None),
        ("bedrock", "us.anthropic.claude-sonnet-5-5", 1_000_000, None),
        ("openai", "gpt-6.2-sol", 1_050_000, 272_000),
        ("nim", "moonshotai/kimi-k3.1-pro", 1_048_576, None),
        ("qwen", "qwen4-max", 1_000_000, None),
        ("claude", "claude-opus-4-8", 1_000_000, None),
        ("openai", "scripted", None, None),
    ],
)
def test_the_catalog_gives_the_window_and_the_price_step(provider, model, window, step):
    facts = catalog_facts(BACKENDS[provider], model)
    assert (facts.window, facts.price_step) == (window, step)


def test_a_reported_cost_comes_before_a_listed_price_and_that_before_the_catalogs():
    listed, billed = Facts(rates=Rates(1, 2, 0.5, 3)), Usage(5, 5, cost=0.25)
    assert estimate("openai", "gpt-4o", billed, Settings(), listed) == 0.25
    usage = Usage(100_000, 10_000, 40_000, 10_000)
    assert estimate("openai", "gpt-4o", usage, Settings(), listed) == pytest.approx(0.12)


def test_a_deployment_costs_what_its_base_model_does():
    named = Settings(base_models={"prod": "gpt-4o"})
    assert estimate("azure", "prod", USAGE, named) == estimate("azure", "gpt-4o", USAGE, named) > 0
