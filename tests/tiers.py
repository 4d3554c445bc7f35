"""Which tests are slow, and which cases of a matrix run. `make test` leaves out the slow ones."""

import inspect
from collections import Counter, defaultdict

import pytest

from tests.support.programs import CHECKOUT
from tests.support.ways import WAYS

WHOLE_PROGRAM = ("e2e", "evaluation", "faults", "integrations", "parity", "proof")
"""Folders whose tests take the whole program through a task."""
WITH_BUBBLEWRAP = {
    *("bubblewrap", "bubblewrap-plain"),
    *(name for name, way in WAYS.items() if way.sandbox == "bubblewrap"),
}
WAY_NAMES = {*WITH_BUBBLEWRAP, *WAYS, "watched", "compared"}


def pytest_addoption(parser):
    parser.addoption(
        "--ways",
        choices=("one", "marked", "all"),
        default="marked",
        help="one: run each test on one of its ways; marked: only those marked any_way; all",
    )


@pytest.hookimpl(tryfirst=True)  # Before -m and -k choose.
def pytest_collection_modifyitems(config, items):
    for item in items:
        if is_slow(item):
            item.add_marker("slow")
    # A case that is asked for by name always runs.
    by_name = config.option.keyword or any("::" in each for each in config.args)
    updating = getattr(config.option, "update_snapshots", False)
    if spare := not (by_name or updating) and spare_cases(items, config.option.ways):
        config.hook.pytest_deselected(items=list(spare))
        items[:] = [item for item in items if item not in spare]


def is_slow(item):
    fixtures = item.fixturenames
    if item.get_closest_marker("needs") or "staged" in fixtures:
        return True
    if WITH_BUBBLEWRAP & set(ways_of(item).values()):
        return True
    if item.get_closest_marker("quick"):
        return False
    # Only a coroutine can hold a live session, so any other test of an agent starts the command.
    starts_the_command = "agent" in fixtures and not inspect.iscoroutinefunction(item.function)
    folders = (CHECKOUT / "tests" / name for name in WHOLE_PROGRAM)
    return starts_the_command or any(map(item.path.is_relative_to, folders))


def ways_of(item):
    """Those of a case's parameters that name a way or a sandbox."""
    given = item.callspec.params if hasattr(item, "callspec") else {}
    named = {key: getattr(value, "name", value) for key, value in given.items()}
    return {key: name for key, name in named.items() if isinstance(name, str) and name in WAY_NAMES}


def spare_cases(items, choice):
    """Repeats, and all but one of the cases that differ only in their way. Tests take turns."""
    matrices = defaultdict(list)
    for item in items:
        sampled = choice == "one" or (choice == "marked" and item.get_closest_marker("any_way"))
        if sampled and (ways := ways_of(item)):
            rest = [repr(value) for key, value in item.callspec.params.items() if key not in ways]
            matrices[item.path, item.originalname, *rest].append(item)
    spare = {item for item in items if choice != "all" and item.get_closest_marker("repeat")}
    turns = Counter()
    for (path, *_), cases in matrices.items():
        spare |= set(cases) - {cases[turns[path] % len(cases)]}
        turns[path] += len(cases) > 1
    return spare
