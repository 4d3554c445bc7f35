import subprocess

import pytest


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
