"""Looks for inputs on which a parser's cost grows faster than their length.

Run: python -m tests.benchmarks.parsers [--tries N] [NAME...]. It needs POSIX timers.
Each try repeats one piece of a fuzz seed where it stands, which also nests brackets and tags.
"""

import argparse
import random
import signal
import tempfile
import time
import traceback
from pathlib import Path

from tests.fuzz.fuzzer import ODD_TEXT
from tests.fuzz.targets import TARGETS

SIZE, NOTICEABLE, PATIENCE = 24_000, 0.2, 3.0
SUSPECT = 9
"""Four times the input should cost four times as much. A square costs sixteen."""


class Stalled(BaseException):
    pass


def stall(number, frame):
    ours = (f for f in reversed(traceback.extract_stack(frame)) if "flywheel_" in f.filename)
    raise Stalled(next((f" in {Path(f.filename).name}:{f.lineno}" for f in ours), ""))


def cost(target, text, folder):
    start = time.process_time()
    signal.setitimer(signal.ITIMER_VIRTUAL, PATIENCE)
    try:
        target.accepts(text, folder)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    return time.process_time() - start


def grows(target, dice, folder):
    seed = dice.choice(target.seeds)
    at = dice.randrange(len(seed))
    piece = dice.choice((seed[at : at + dice.choice((1, 2, 3, 5, 9, 20))], dice.choice(ODD_TEXT)))
    rest = seed[at:] if dice.random() < 0.7 else "!"
    small, large = (seed[:at] + piece * (n // len(piece)) + rest for n in (SIZE // 4, SIZE))
    what = f"{piece[:20]!a} repeated after {seed[:at][-20:]!a}"
    try:
        if (seconds := cost(target, large, folder)) < NOTICEABLE:
            return None
        ratio = seconds / max(cost(target, small, folder), 1e-6)
    except Stalled as where:
        return f"{what}: over {PATIENCE:g} s{where}"
    except Exception as error:
        return f"{what}: {type(error).__name__}"
    return f"{what}: {seconds:.2f} s, {ratio:.0f}x a quarter of it" if ratio > SUSPECT else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(TARGETS))
    parser.add_argument("--tries", type=int, default=200, help="for each target")
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    signal.signal(signal.SIGVTALRM, stall)
    for name in args.names or TARGETS:
        target, dice = TARGETS[name], random.Random(args.seed)
        with tempfile.TemporaryDirectory() as made:
            folder, found = Path(made).resolve(), []
            target.accepts(target.seeds[0], folder)  # Imports are not its cost.
            for _ in range(args.tries):
                found += filter(None, [grows(target, dice, folder)])
                if len(found) == 4:
                    break
        print("\n  ".join([f"{name}: {len(found)} suspect", *found]), flush=True)


if __name__ == "__main__":
    main()
