"""Projects and scripted models for conversations that work side by side."""

import os
import subprocess

from tests.changes.bench import put
from tests.support.checked_projects import edit
from tests.support.model_server import say

FULL = os.environ.get("FLYWHEEL_TEST_PARALLEL") == "full"
NOTES = "".join(f"line {n}\n" for n in range(1, 13))


def sh(agent, command, cwd=None):
    done = subprocess.run(
        ["sh", "-ec", command], cwd=cwd or agent.project, env=agent.env, capture_output=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.decode().strip()


def script(agent, **scripts):
    """Answer each conversation from its own script, found by its model or its first request.

    A script is a list of steps, as for the model server. After the last, the model says "Done."
    """

    def step(body):
        messages = body["messages"]
        said = next(each["content"] for each in messages if each["role"] == "user")
        said = said if isinstance(said, str) else " ".join(part["text"] for part in said)
        names = (name for name in scripts if name == body["model"] or name in said.split())
        steps = scripts[next(names)]
        done = sum(each["role"] == "assistant" for each in messages)
        found = steps[done] if done < len(steps) else say("Done.")
        return found(body) if callable(found) else found

    agent.server.add(*[step] * 500)


def notes_project(agent, **files):
    put(agent.project, {"notes.txt": NOTES, **files})


def line(number, text):
    return edit("notes.txt", f"line {number}\n", f"{text}\n")


def checkout(agent, number):
    (found,) = agent.home.glob(f"checkouts/*/{number}/tree/{agent.project.name}")
    return found


def checkouts(agent):
    return sorted(
        int(path.name) for path in agent.home.glob("checkouts/*/*") if path.name.isdecimal()
    )


def states(session):
    return {row.number: row.words for row in session.status.conversations}


def files(root):
    """Every file's bytes, and every link's target."""
    paths = (path for path in root.rglob("*") if path.is_symlink() or path.is_file())
    return {
        str(path.relative_to(root)): os.readlink(path) if path.is_symlink() else path.read_bytes()
        for path in paths
    }
