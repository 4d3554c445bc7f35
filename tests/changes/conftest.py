import pytest

from flywheel_core.changes.watched import Watched
from tests.changes.bench import WAYS, opened


@pytest.fixture
async def bench(project, home):
    """For what is the same on each way."""
    async with opened(project, home, "watched") as bench:
        yield bench


@pytest.fixture
async def staged(project, home):
    async with opened(project, home, "staged") as bench:
        yield bench


@pytest.fixture(params=WAYS)
async def either(request, project, home):
    """On each way that a command can run."""
    async with opened(project, home, request.param) as bench:
        yield bench


@pytest.fixture
def never_idle(monkeypatch):
    """As on a busy machine, the listener gets no pause in which to look at a command's files."""
    monkeypatch.setattr(Watched, "pause", lambda *_: None)
