from contextlib import asynccontextmanager

import pytest

from flywheel_core.session import Options
from flywheel_tui.tui.app import FlywheelApp
from tests.support.command import clean_env
from tests.support.model_server import ModelServer
from tests.tui.driving import until


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server
        assert not server.rejections


@pytest.fixture
def open_app(project, home, server, monkeypatch):
    """The real application on a real session, with a scripted model. `app.pilot` has the mouse."""
    monkeypatch.delenv("NO_COLOR", raising=False)

    @asynccontextmanager
    async def open_app(size=(80, 24), request=None, env=None, **flags):
        flags = {"provider": "openai", "base_url": f"{server.url}/v1", "model": "scripted", **flags}
        options = Options(cwd=project, env=clean_env(home, **env or {}), flags=flags)
        app = FlywheelApp(options, request)
        try:
            async with app.run_test(size=size, notifications=True) as app.pilot:
                await until(app, lambda: app.session.status.model and app.session.status.sandbox)
                yield app
        finally:
            await app.session.close()

    return open_app
