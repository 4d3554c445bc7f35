"""Commands for reviewing a diff or a plan: comments, marks and the editor."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import wraps
from hashlib import sha256
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from flywheel_core.controller.turns import offer_plan, request
from flywheel_core.model.changes import FILE_SCOPES, DiffScope, FileDiff
from flywheel_core.model.entries import Attachment, Payload
from flywheel_core.model.errors import ConfigError, FlywheelError
from flywheel_core.model.events import FilesChanged
from flywheel_core.model.review import PLAN, Comment, CommentsClosed, Looked
from flywheel_core.model.views import Prose, Table, View
from flywheel_core.slash.command import command, one_of, words
from flywheel_core.util.patterns import regex
from flywheel_core.util.text import one_line, plural

if TYPE_CHECKING:
    from flywheel_core.controller.controller import Controller

MOST_COMMENTS = 200
LONGEST_COMMENT = 10_000

_FIRST_WORD = regex(r"""(?:[^\s'"\\]|\\.|'[^']*'|"(?:[^"\\]|\\.)*")+""")
_LINES = regex(r":(-?)([0-9]{1,9})(?:-([0-9]{1,9}))?:?\Z")
_COMMENT_USAGE = "Use /comment PATH:LINE TEXT. PATH:5-9 is a range, and PATH:-5 a removed line."
_COMMENTS_USAGE = "Use /comments, or /comments with send [NOTE], edit N TEXT, drop N or drop all."


def _in_order(
    run: Callable[[Controller, str], Awaitable[View]],
) -> Callable[[Controller, str], Coroutine[Any, Any, View]]:
    """Make a command wait for the comments and marks that were made before it."""

    @wraps(run)
    async def in_order(controller: Controller, text: str) -> View:
        async with controller.reviewing:
            return await run(controller, text)

    return in_order


@command("comment", "Comment on lines of a file or of the plan", "PATH[:LINE[-LINE]] TEXT")
@_in_order
async def comment(controller: Controller, text: str) -> View:
    from flywheel_core.controller.reviewing import new_comment

    scope, text = _scope_first(text)
    mark, text = _option_first("--mark", text)  # The pane's: lines can move while the user types.
    if not (place := _FIRST_WORD.match(text)) or not (said := text[place.end() :].strip()):
        raise ConfigError(_COMMENT_USAGE)
    conversation = controller.conversation
    if len(conversation.state.review.comments) >= MOST_COMMENTS:
        raise FlywheelError(f"{MOST_COMMENTS} comments are waiting. /comments send sends them.")
    wanted = replace(_read_place(controller, "".join(words(place[0]))), text=_checked(said))
    file = None
    if wanted.path != PLAN and (wanted.removed or not _exists(controller, wanted.path)):
        files = await controller.diff(scope)
        if not (file := next((each for each in files if each.path == wanted.path), None)):
            raise ConfigError(f"{one_line(wanted.path)} is not in the diff. /diff lists the files.")
    elif wanted.path == PLAN and not await controller.diff("plan"):
        raise FlywheelError("There is no plan yet. For a file named plan, write ./plan")
    added = await new_comment(conversation, wanted, file, mark)
    await _record(controller, added)
    done = f"Comment {added.comment.number} is on {added.comment.place}."
    return Prose(f"{done} /comments send sends it.", pane="diff")


@command("comments", "List, send, edit or drop your comments", "[send|edit N TEXT|drop N]")
async def comments(controller: Controller, text: str) -> View | str | None:
    verb, rest = [*text.split(maxsplit=1), "", ""][:2]
    async with controller.reviewing:
        waiting = controller.conversation.state.review.comments
    if verb.lower() not in ("", "send", "edit", "drop"):
        raise ConfigError(_COMMENTS_USAGE)
    if not waiting:
        return "No comments are waiting. /comment PATH:LINE TEXT adds one."
    if not verb:
        rows = tuple((str(c.number), c.place, c.text) for c in await controller.comments())
        return Table("Comments", ("Number", "On", "Text"), rows, "/comments send sends them.")
    if verb.lower() == "send":
        if controller.busy:
            if (again := f"/flywheel:comments send {rest}".rstrip()) not in controller.later:
                controller.later.append(again)
            return "Your comments go to the model when this turn ends. /unqueue keeps them back."
        await _send(controller, rest)
        return None
    which, said = [*rest.split(maxsplit=1), "", ""][:2]
    everything = (verb.lower(), which.lower()) == ("drop", "all")
    if not (numbers := tuple(number for number in waiting if everything or str(number) == which)):
        raise ConfigError(f"There is no comment {one_line(which)}. /comments lists them.")
    if bool(said) != (verb.lower() == "edit"):
        raise ConfigError(_COMMENTS_USAGE)
    if not said:
        await _record(controller, CommentsClosed(numbers))
        return Prose(f"Dropped {plural(len(numbers), 'comment')}.", pane="diff")
    old, said = waiting[numbers[0]], controller.conversation.masker.mask(_checked(said))
    await _record(controller, replace(old, comment=replace(old.comment, text=said)))
    return Prose(f"Comment {which} is changed.", pane="diff")


async def _send(controller: Controller, note: str) -> None:
    """The comments stop waiting only once their request is on the record."""
    from flywheel_core.controller.reviewing import quoted_text, request_text

    waiting = await controller.comments()
    records: list[Payload] = [CommentsClosed(tuple(each.number for each in waiting), sent=True)]
    if any(each.path != PLAN for each in waiting):
        paths = [*_paths(await controller.diff("since")), *(c.path for c in waiting if c.path)]
        records.append(Looked(await controller.conversation.checkout.workspace.keep_files(paths)))
    quoted = quoted_text(waiting)
    lines = Attachment("the commented lines", sha256(quoted.encode()).hexdigest(), quoted)
    await request(controller, request_text(waiting, note), [lines] * bool(quoted), records=records)


@command("seen", "Mark files as seen, which folds them until they change", "PATH|FOLDER|.")
@_in_order
async def seen(controller: Controller, text: str) -> View:
    from flywheel_core.changes.live.differences import MOST_FILES

    scope, text = _scope_first(text)
    files = await _named(controller, text, scope, "seen")
    kept = await controller.conversation.checkout.workspace.keep_files(_paths(files))
    await _record(controller, Looked(kept, seen=True))
    more = f" Only the first {MOST_FILES:,} can be marked at once." * (len(kept) >= MOST_FILES)
    count = sum(file.path in kept for file in files)
    what = files[0].path if len(files) == count == 1 else plural(count, "file")
    return Prose(f"Marked {what} as seen.{more}", pane=None if more else "diff")


@command("unseen", "Take back the mark of files that you have seen", "PATH|FOLDER|.")
@_in_order
async def unseen(controller: Controller, text: str) -> View:
    scope, text = _scope_first(text)
    files = await _named(controller, text, "session" if scope == "since" else scope, "unseen")
    looks = controller.conversation.state.review.looks
    if paths := [path for path in _paths(files) if path in looks]:
        await _record(controller, Looked(dict.fromkeys(paths), seen=False))
    what = files[0].path if len(files) == 1 else plural(len(files), "file")
    return Prose(f"Marked {what} as not seen.", pane="diff")


@command("edit", "Open a file, or the plan, in $EDITOR", "PATH[:LINE]|plan", in_editors=False)
async def edit(controller: Controller, text: str) -> None:
    if len(given := words(text)) != 1:
        raise ConfigError("Use /edit PATH, /edit PATH:LINE or /edit plan.")
    place = _read_place(controller, given[0])
    if place.path == PLAN:
        from flywheel_core.controller.plans import edit_plan, withdraw_offer

        if controller.busy:
            raise FlywheelError("Flywheel is busy. Edit the plan when it is done.")
        withdraw_offer(controller)
        await edit_plan(controller)
        if controller.status.mode == "plan":
            await offer_plan(controller)
    elif _exists(controller, place.path):
        path = controller.conversation.location.locate(place.path)
        await controller.open_in_editor(path, place.first)
        controller.publish(FilesChanged())
    else:
        raise ConfigError(f"There is no file {one_line(place.path)}. /files TEXT finds one.")


async def _record(controller: Controller, payload: Payload) -> None:
    controller.conversation.ledger.append(payload)
    await controller.conversation.ledger.save()


def _checked(text: str) -> str:
    if len(text) > LONGEST_COMMENT:
        raise ConfigError(f"A comment can have {LONGEST_COMMENT:,} characters. Shorten it.")
    return text


def _scope_first(text: str) -> tuple[DiffScope, str]:
    """Split off a leading `--scope SCOPE`."""
    scope, text = _option_first("--scope", text)
    return "session" if scope is None else one_of(scope, FILE_SCOPES), text


def _option_first(name: str, text: str) -> tuple[str | None, str]:
    option, value, rest = [*text.split(maxsplit=2), "", "", ""][:3]
    return (value, rest) if option == name else (None, text)


def _read_place(controller: Controller, place: str) -> Comment:
    """Read `PATH`, `PATH:5`, `PATH:5-9` or `PATH:-5` as a comment that has no text yet."""
    whole = "\0" not in place and _exists(controller, place)  # A name may end as a line does.
    found = None if whole else _LINES.search(place)
    name = place[: found.start()] if found else place
    path = PLAN if name == "plan" else _path(controller, name)
    if not found:
        return Comment(0, path, "")
    first, last = sorted((int(found[2]), int(found[3] or found[2])))
    if not first:
        raise ConfigError("Lines are numbered from 1.")
    return (
        Comment(0, path, "", removed=(first, last))
        if found[1]
        else Comment(0, path, "", first, last)
    )


def _path(controller: Controller, name: str) -> str:
    """A path as the diff names it: from the project's root, or else from the current folder."""
    location = controller.conversation.location
    if not name or "\0" in name:
        raise ConfigError("Name a file, such as src/app.py.")
    if name.startswith("@") and not _exists(controller, name.partition("/")[0]):
        name = name[1:] or name  # The prompt's menu of paths leaves it there.
    here = location.resolve(name)
    path = location.name(location.locate(posixpath.normpath(name)))
    if not _exists(controller, path) and _exists(controller, here.path):
        path = here.path
    parent = location.resolve(str(location.locate(path).parent))
    if path != "." and (not parent.inside or ".." in path.split("/")):
        raise ConfigError(f"{one_line(name)} is outside the project. Name a file in it.")
    return path


def _exists(controller: Controller, path: str) -> bool:
    return os.path.lexists(controller.conversation.location.locate(path))


async def _named(controller: Controller, text: str, scope: DiffScope, name: str) -> list[FileDiff]:
    """The files of the diff that the arguments name, by their own paths or by a folder."""
    if not (paths := [_path(controller, word) for word in words(text)]):
        raise ConfigError(f"Use /{name} PATH, or /{name} . for every file.")
    folders = tuple("" if path == "." else f"{path}/" for path in paths)
    files = await controller.diff(scope)
    if named := [file for file in files if file.path in paths or file.path.startswith(folders)]:
        return named
    raise ConfigError(f"{one_line(text)} is not in the diff. /diff lists the files.")


def _paths(files: Sequence[FileDiff]) -> list[str]:
    return [path for file in files for path in (file.path, file.renamed_from) if path]
