"""Plugins, marketplaces and the repositories that hold them."""

import json
import subprocess

from flywheel_core.extensions.installing import find_wanted, offered
from tests.support.command import clean_env
from tests.support.tool_bench import plant


def lay_out(folder, files):
    """Write `files`; a dict or list is written as JSON."""
    texts = {
        n: json.dumps(c, indent=1) if isinstance(c, dict | list) else c for n, c in files.items()
    }
    plant(folder, texts)
    return folder


def commit(folder, files=None):
    """Commit everything in `folder`, making it a repository if it is none. Returns the commit."""
    lay_out(folder, files or {})
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
    for words in (("init", "-qb", "main"), ("add", "-A"), (*author, "commit", "-qm", "Change")):
        git(folder, *words)
    return git(folder, "rev-parse", "HEAD")


def git(folder, *words):
    done = subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True, text=True)
    return done.stdout.strip()


def install_plugin(home, source):
    """Install from a folder, an address or a marketplace, and return what was shown."""
    env = clean_env(home)
    with offered(find_wanted(str(source), home.parent, home, env), home, env) as offer:
        if offer.lines:
            offer.install()
        return "\n".join(offer.lines)
