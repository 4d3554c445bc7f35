"""A seeded mutation fuzzer. A long run: python -m tests.fuzz.fuzzer [--seconds S] [NAME...]"""

import argparse
import json
import random
import re
import tempfile
import time
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

# A surrogate stands for a byte that is not UTF-8.
ODD_TEXT = (
    *"\0\t\n\r \x1b\x0c\x85\xa0\u2028\ufeff\u202e\u0301ßİ²٣中🙂\udc80\udcff",
    *"\"'`\\/*?!#$%&|;:,.-_=+~^@<>()[]{}",
    *("\r\n", "\n\n", "    ", "\\\n", "\\u0000", "\\ud800", "\\udc80", "../", "**", "[]", "{}"),
    *("0", "-1", "1e999", "9" * 30, "9" * 5000),
)
ODD_VALUES = (
    *("null", "true", "false", "0", "-1", "1.5", "1e999", "NaN", "9" * 30, "9" * 400),
    *('""', '" "', '"x"', '"\\u0000"', '"\\ud800"', '"\\udc80"', '"a\\nb"', '"["', '"../x"'),
    *("[]", "[null]", "[[]]", '["x"]', "[{}]", "[1]", "{}", '{"":null}', '{"x":{}}', '{"x":[1]}'),
)
_VALUE_START = re.compile(r'["\[{\d-]|true|false|null')
_WORD = re.compile(r"\w+|\s+|\W")


@dataclass(frozen=True)
class Target:
    read: Callable[[str, Path], object]
    """Given an input and a folder of its own. It asserts what must hold of the result."""
    seeds: tuple[str, ...]
    refusals: tuple[type[BaseException], ...] = ()
    """What it may raise, since its caller turns that into a message."""

    def accepts(self, text, folder):
        try:
            self.read(text, folder)
        except self.refusals:
            return False
        return True


def mutated(seeds, dice):
    text = dice.choice(seeds)
    for _ in range(dice.choice((1, 1, 1, 2, 3, 6))):
        text = _changed(text, dice.choice(seeds), dice)
    return text


def _changed(text, other, dice):
    start = dice.randint(0, len(text))
    end = start + dice.choice((1, 1, 2, 5, 20))
    match dice.randrange(8):
        case 0:
            new = ""
        case 1:
            new = dice.choice(ODD_TEXT)
        case 2:
            new, end = dice.choice(ODD_TEXT), start
        case 3:
            new = text[start:end] * dice.choice((2, 3, 40, 1100))
        case 4:
            at = dice.randint(0, len(other))
            new, end = other[at : at + dice.randrange(60)], dice.choice((start, end, len(text)))
        case 5:
            new, end = dice.choice(_WORD.findall(other)), start
        case _:
            return _with_other_value(text, dice) or text[:start]
    return text[:start] + new + text[end:]


def _with_other_value(text, dice):
    """JSON that stays well formed gets past the syntax, to the code that reads it."""
    starts = [found.start() for found in _VALUE_START.finditer(text, 0, 20_000)]
    for start in dice.sample(starts, min(len(starts), 8)):
        try:
            _, end = json.JSONDecoder().raw_decode(text, start)
        except (ValueError, RecursionError):
            continue
        if text[:start].rstrip()[-1:] in tuple(":[,") and text[end : end + 1] != ":":
            return text[:start] + dice.choice(ODD_VALUES) + text[end:]
    words = list(_WORD.finditer(text, 0, 20_000))
    word = words and dice.choice(words)
    return word and text[: word.start()] + dice.choice(ODD_TEXT) + text[word.end() :]


def faults(target, folder, seed, seconds):
    """How many inputs were tried, and the shortest one for each place that failed."""
    dice, deadline = random.Random(seed), time.process_time() + seconds
    found, tried = {}, 0
    while time.process_time() < deadline:
        text, tried = mutated(target.seeds, dice), tried + 1
        if place := _place_of_fault(target, text, folder):
            found[place] = min(found.get(place, text), text, key=len)
    return tried, {place: _shrunk(target, text, folder, place) for place, text in found.items()}


def _place_of_fault(target, text, folder):
    try:
        target.accepts(text, folder)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        ours = [f for f in frames if re.search(r"flywheel_\w+.|fuzz.", f.filename)][-1]
        return f"{type(error).__name__} at {Path(ours.filename).name}:{ours.lineno}"
    return None


def _shrunk(target, text, folder, place):
    size, deadline = len(text) // 2, time.process_time() + 3
    while size:
        at = 0
        while at < len(text) and time.process_time() < deadline:
            shorter = text[:at] + text[at + size :]
            if _place_of_fault(target, shorter, folder) == place:
                text = shorter
            else:
                at += size
        size //= 2
    return text


def main():
    from tests.fuzz.targets import TARGETS

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=float, default=20, help="of CPU for each target")
    parser.add_argument("--seed", type=int, default=1)
    warnings.simplefilter("error", FutureWarning)
    args, failed = parser.parse_args(), False
    for name in args.names or TARGETS:
        with tempfile.TemporaryDirectory() as folder:
            tried, found = faults(TARGETS[name], Path(folder).resolve(), args.seed, args.seconds)
        print(f"{name}: {tried:,} inputs, {len(found)} faults", flush=True)
        for place, text in found.items():
            print(f"  {place}: {ascii(text)[:400]}", flush=True)
        failed |= bool(found)
    return failed


if __name__ == "__main__":
    raise SystemExit(main())
