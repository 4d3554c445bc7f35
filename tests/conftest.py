import subprocess

import pytest

from tests.support.agent import Agent
from tests.support.model_server import ModelServer


@pytest.fixture
def home(tmp_path):
    """Flywheel's home, which does not exist yet."""
    return tmp_path / "user" / ".flywheel"


@pytest.fixture
def project(tmp_path):
    """An empty git repository."""
    root = tmp_path / "project"
    root.mkdir()
    for command in (
        ["init", "-q", "-b", "main"],
        ["config", "user.name", "Test"],
        ["config", "user.email", "test@example.invalid"],
    ):
        subprocess.run(["git", *command], cwd=root, check=True)
    return root.resolve()


@pytest.fixture
def agent(project, home):
    with ModelServer() as server:
        yield Agent(project, home, server)
