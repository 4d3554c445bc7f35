import pytest

from flywheel_core.providers import retry
from tests.support.model_server import ModelServer


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(retry, "FIRST_WAIT", 0.0001)
    monkeypatch.setattr(retry, "LONGEST_BACKOFF", 0.001)


@pytest.fixture
def server():
    with ModelServer() as running:
        yield running
