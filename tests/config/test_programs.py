import os

from flywheel_core.config.programs import find_program


def plant(folder):
    folder.mkdir(exist_ok=True)
    (folder / "tool").write_text("#!/bin/sh\n")
    (folder / "tool").chmod(0o755)
    return folder


def test_a_program_of_the_project_is_never_the_one_found(tmp_path, monkeypatch):
    project, system = plant(tmp_path / "project"), plant(tmp_path / "system")
    monkeypatch.chdir(project)
    (links := tmp_path / "links").mkdir()
    (links / "tool").symlink_to(project / "tool")
    path = os.pathsep.join(["", ".", str(project), str(links), str(system)])
    assert find_program("tool", {"PATH": path}, [project.resolve()]) == str(system / "tool")
    assert find_program("tool", {"PATH": "."}) is None
