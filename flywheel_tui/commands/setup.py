"""`flywheel setup`: connect a model from a plain terminal."""

import argparse
import asyncio
import os
import sys

from flywheel_core.config.home import find_home
from flywheel_core.model.events import Event, Notice
from flywheel_core.model.text import inert
from flywheel_core.slash.setup import DEMO, choose_provider
from flywheel_tui.commands.config import load_here, warn
from flywheel_tui.modes.asking import terminal_asker


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--provider", "--backend", metavar="NAME", help="skip the first question")


def run(args: argparse.Namespace) -> int:
    env = os.environ
    loaded = load_here(env)
    warn(loaded)
    picked = asyncio.run(
        choose_provider(
            terminal_asker(), _show, loaded.settings, find_home(env), env, args.provider
        )
    )
    if picked is None:
        print("No model was chosen. `flywheel doctor` shows what each one needs.", file=sys.stderr)
        return 1
    if picked.provider == DEMO:
        print("Start the demo with `flywheel --backend mock`. It is scripted, not a model.")
        return 0
    print(inert(f"Chose {picked.model} from {picked.provider}. Start with `flywheel`."))
    now = load_here(env)
    for name, chosen in (("provider", picked.provider), ("model", picked.model)):
        if (value := getattr(now.settings, name)) and value != chosen:
            warning = f"Warning: {now.sources[name]} still sets the {name} to {value}."
            print(inert(warning), file=sys.stderr)
            break
    return 0


def _show(event: Event) -> None:
    if isinstance(event, Notice):
        print(inert(event.text), file=sys.stdout if event.level == "info" else sys.stderr)
