"""Commands for conversations that work side by side, each in a checkout of its own."""

from __future__ import annotations

from typing import TYPE_CHECKING

from flywheel_core.agent.options import Attempts
from flywheel_core.model.errors import ConfigError, FlywheelError
from flywheel_core.model.views import Table, View
from flywheel_core.slash.command import command, words
from flywheel_core.util.patterns import regex

if TYPE_CHECKING:
    from flywheel_core.changes.checkouts.merging import Side
    from flywheel_core.controller.controller import Controller
    from flywheel_core.parallel.conversations import Conversations

_ATTEMPTS = regex(r"(?s)([0-9]{1,9})((?:\s+(?:--first-proven|--models[ =]\S+))*)\s+(?!--)(\S.*)")
_ORIGINAL = regex(r"--original(?:=([1-9][0-9]{0,8}))?")
_LAND = "[N] [--resolve | --keep-project | --keep-conversation] [--original]"
_ENDED_SHOWN = 10


def _group(controller: Controller) -> Conversations:
    from flywheel_core.parallel.conversations import conversations_of

    return conversations_of(controller)


def _number(controller: Controller, given: list[str], usage: str) -> int:
    """Read a conversation's number. With none, it is the one on show, or the only other one."""
    group = _group(controller)
    if len(given) == 1 and given[0].isascii() and given[0].isdecimal() and len(given[0]) < 10:
        return int(given[0])
    if not given and controller is not group.first:
        return group.number_of(controller)
    if not given and len(group.rows) == 2:
        return group.rows[1].number
    raise ConfigError(f"Give a conversation's number: {usage}. /conversations lists them.")


def _original(given: list[str]) -> tuple[list[str], int]:
    """Take `--original[=K]` out of the words. Returns the rest, and K, or 0 without the flag."""
    for word in given:
        if found := _ORIGINAL.fullmatch(word):
            return [each for each in given if each != word], int(found[1] or 1)
    return given, 0


def _in_the_project(group: Conversations) -> None:
    if group.first.busy:
        raise FlywheelError(
            "Conversation 1 is working in the project. Wait for it to finish, or interrupt it."
        )
    group.show(group.first)


@command(
    "spawn", "Start another conversation, in a checkout of its own", "REQUEST", in_editors=False
)
async def spawn(controller: Controller, text: str) -> str:
    if not text:
        raise ConfigError("Give the request: /spawn REQUEST")
    if not controller.attended:
        raise ConfigError("-p runs one request. Use --attempts or --worktree for a checkout.")
    number = await (group := _group(controller)).spawn(text)
    added = " It can read the added folders, but not change them." * bool(
        group.first.conversation.location.extra
    )
    return (
        f"Conversation {number} is working in a checkout of its own.{added} "
        f"/switch {number} shows it, and /land {number} brings its work here."
    )


@command(
    "conversations",
    "List the conversations that work side by side, or show one's diff",
    "[diff N [--original]]",
    in_editors=False,
)
async def conversations(controller: Controller, text: str) -> View | str:
    from flywheel_core.parallel.work import patch_of

    group, given = _group(controller), words(text)
    if given[:1] == ["diff"]:
        given, original = _original(given[1:])
        number = _number(controller, given, "/conversations diff N")
        patch = await patch_of(group, number, original)
        return patch.removesuffix("\n") or f"Conversation {number} has changed nothing."
    if given:
        raise ConfigError("Use /conversations or /conversations diff N.")
    listed = await group.listed()
    if not listed[1:]:
        return "This is the only conversation. /spawn REQUEST starts another."
    older = [row for row in listed if row.state in ("landed", "discarded")][:-_ENDED_SHOWN]
    rows = tuple(
        (
            f"{row.number}{' (shown)' * row.is_shown}",
            row.words,
            row.title or "(no request yet)",
        )
        for row in listed
        if row not in older
    )
    footer = "Conversation 1 works in the project itself. /switch N, /land N, /discard N."
    return Table("Conversations", ("Number", "State", "Request"), rows, footer)


@command("switch", "Show another conversation, or the next one", "[N]", in_editors=False)
async def switch(controller: Controller, text: str) -> str | None:
    from flywheel_core.changes.packages.waiting import unfinished_copy

    group = _group(controller)
    if text:
        number = _number(controller, words(text), "/switch N")
    elif numbers := [row.number for row in group.rows]:
        number = next((n for n in numbers if n > group.number_of(controller)), numbers[0])
    else:
        return "This is the only conversation. /spawn REQUEST starts another."
    if (wanted := await group.controller(number)) is group.shown:
        return "That is this conversation."
    group.show(wanted)
    if unfinished_copy(wanted.conversation.location):
        group.say("Its packages are still being copied, so other programs cannot use them yet.")
    return None


@command(
    "land",
    "Merge a conversation's work into the project, and run the checks",
    _LAND,
    in_editors=False,
)
async def land(controller: Controller, text: str) -> None:
    from flywheel_core.parallel import landing

    ways: dict[str, Side | None] = {
        "--resolve": None,
        "--keep-project": "project",
        "--keep-conversation": "conversation",
    }
    group, (given, original) = _group(controller), _original(words(text))
    way = next((word for word in given if word in ways), "")
    given = [word for word in given if word != way]
    if any(word.startswith("--") for word in given):
        raise ConfigError(f"Use /land {_LAND}.")
    number = _number(controller, given, "/land N")
    _in_the_project(group)
    work = landing.land(group, number, way == "--resolve", ways.get(way), original)
    if result := await group.first.exclusively("Landing", work):
        group.first.conclude(result)


@command("discard", "Remove a conversation's checkout; its record stays", "[N]", in_editors=False)
async def discard(controller: Controller, text: str) -> None:
    from flywheel_core.parallel.work import retire

    group, number = _group(controller), _number(controller, words(text), "/discard N")
    await retire(group, number, "discarded")
    group.say(
        f"Discarded conversation {number}. /conversations diff {number} still shows its work, "
        f"and /land {number} applies it."
    )


@command(
    "attempts",
    "Try a request several times at once, and pick by the evidence",
    "N [--models A,B] [--first-proven] REQUEST",
    in_editors=False,
)
async def attempts(controller: Controller, text: str) -> None:
    from flywheel_core.parallel.attempts import offer_the_best

    if not (found := _ATTEMPTS.fullmatch(text)):
        raise ConfigError("Use /attempts N [--models A,B] [--first-proven] REQUEST.")
    if not controller.takes_questions:
        raise ConfigError("Nobody is here to pick one. Use -p with --attempts N.")
    models = regex(r"--models[ =](\S+)").findall(found[2])
    names = tuple(name for listed in models for name in listed.split(","))
    plan = Attempts(int(found[1]), names, "--first-proven" in found[2].split())
    if not controller.options.save:
        raise ConfigError("A checkout is kept with its session. Start without --no-save.")
    _in_the_project(group := _group(controller))
    await offer_the_best(group, plan, found[3])
