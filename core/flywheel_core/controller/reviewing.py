"""The user's review of a diff or a plan: comments that follow their lines, and files seen."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from flywheel_core.changes.diff.following import follow
from flywheel_core.changes.diff.lines import split_lines
from flywheel_core.context.review import latest_plan
from flywheel_core.model.actions import Action, Target
from flywheel_core.model.changes import DiffLine, DiffScope, FileDiff, FileState, Hunk, Since
from flywheel_core.model.errors import ConfigError
from flywheel_core.model.review import PLAN, Comment, Commented, mark_of
from flywheel_core.util.text import json_safe, plural

if TYPE_CHECKING:
    from flywheel_core.agent.conversation import Conversation

MOST_QUOTED = 60
"""Lines of one comment that are sent along with it."""
LONGEST_QUOTED_LINE = 400


async def reviewed_diff(conversation: Conversation, scope: DiffScope) -> tuple[FileDiff, ...]:
    """A scope's diff, with the files marked that have not changed since they were seen."""
    state = conversation.state
    if scope == "plan":
        texts = _texts(latest_plan(state.conversation).encode())
        lines = tuple(DiffLine("same", text, n, n) for n, text in enumerate(texts, 1))
        return (FileDiff(PLAN, "modified", 0, 0, (Hunk("plan", lines),)),) if lines else ()
    sets, seen = state.undo_stack.within(scope), dict(state.review.seen)
    return await conversation.checkout.workspace.diff(sets, scope, looks(conversation, scope), seen)


def looks(conversation: Conversation, scope: DiffScope) -> dict[str, Since]:
    """Where each file's diff starts in the scope "since". Empty for the other scopes."""
    stack, looked = conversation.state.undo_stack, conversation.state.review.looks
    if scope != "since":
        return {}
    total = len(stack.since(0))
    earlier = {seq: total - len(stack.since(seq)) for seq in {seq for seq, _ in looked.values()}}
    return {path: Since(state, earlier[seq]) for path, (seq, state) in looked.items()}


async def waiting_comments(conversation: Conversation) -> tuple[Comment, ...]:
    """The comments that have not been sent, each at the place that its lines have now."""
    workspace = conversation.checkout.workspace
    renames: dict[str, str] | None = None
    found = []
    for commented in tuple(conversation.state.review.comments.values()):
        comment, then = commented.comment, commented.file
        now = await _content(conversation, comment.path)
        if now is None and then:
            comment = replace(comment, path=_last_name(conversation, comment.path))
            now = await _content(conversation, comment.path)
        if now is None and then:
            if renames is None:
                files = await reviewed_diff(conversation, "session")
                renames = {file.renamed_from: file.path for file in files if file.renamed_from}
            if comment.path in renames:
                comment = replace(comment, path=renames[comment.path])
                now = await _content(conversation, comment.path)
        old = await workspace.read_blob(then.sha256) if then and comment.first else None
        if old is not None and old != now:
            sides = split_lines(old), split_lines(now or b"")
            first, last, changed = await asyncio.to_thread(
                follow, *sides, comment.first, comment.last
            )
            outdated = changed and not comment.removed
            comment = replace(comment, first=first, last=last, outdated=outdated)
        found.append(comment)
    return tuple(found)


def _last_name(conversation: Conversation, path: str) -> str:
    """Follow a file that is gone through each rename that the session has recorded since.

    The session's diff knows only a file's first name and its present one."""
    sets, start = conversation.state.undo_stack.since(0), 0
    while removals := [
        at
        for at in range(start, len(sets))
        if any(change.path == path and not change.after for change in sets[at].files)
    ]:
        start, renames = removals[-1] + 1, sets[removals[-1]].renames
        path = next((new for new, old in renames.items() if old == path), path)
    return path


async def new_comment(
    conversation: Conversation, wanted: Comment, file: FileDiff | None, mark: str | None = None
) -> Commented:
    """Check that a comment's lines exist, quote them, and keep the version that they are in.

    `file` is the diff that removed lines are looked up in. `mark` names the lines that were seen.
    """
    name, content = wanted.path or "The plan", await _content(conversation, wanted.path)
    texts = _texts(content or b"")
    if mark and wanted.first:
        wanted = await asyncio.to_thread(_at_mark, wanted, texts, mark)
    if wanted.removed:
        first, last = wanted.removed
        lines = [line for hunk in (file.hunks if file else ()) for line in hunk.lines]
        at = [n for n, line in enumerate(lines) if line.old and first <= line.old <= last]
        if not any(lines[n].kind == "removed" for n in at):
            raise ConfigError(f"The diff of {name} has no {wanted.lines}. /diff shows them.")
        near = next((line.new for line in lines[at[-1] :] if line.new), len(texts))
        wanted, quote = replace(wanted, first=near, last=near), [lines[n].text for n in at]
    elif wanted.last > len(texts):
        has = f"has {plural(len(texts), 'line')}" if content is not None else "has no lines to show"
        raise ConfigError(f"{name} {has}. Give a line that it has, or leave the line out.")
    else:
        quote = texts[wanted.first - 1 : wanted.last] if wanted.first else []
    await conversation.project.learn_secrets(f"{wanted.path} {wanted.text}")
    reading = Action("read_file", "read", (Target(wanted.path, inside=True),))
    if wanted.path and conversation.policy.refusal(reading):
        quote = []
    mask = conversation.masker.mask
    quote = mask(json_safe("\n".join(quote))).split("\n")[:MOST_QUOTED] if quote else []
    quoted = tuple(text[:LONGEST_QUOTED_LINE] for text in quote)
    number = max(conversation.state.review.comments, default=0) + 1
    comment = replace(wanted, number=number, text=mask(wanted.text), quote=quoted)
    return Commented(comment, await _keep(conversation, wanted.path))


def _at_mark(wanted: Comment, texts: Sequence[str], mark: str) -> Comment:
    """Move a comment to the nearest lines that have this mark, if any have."""
    more = wanted.last - wanted.first
    runs = enumerate(zip(texts, texts[more:], strict=False), 1)
    places = (first for first, ends in runs if mark_of(*ends) == mark)
    first = min(places, key=lambda place: abs(place - wanted.first), default=wanted.first)
    return replace(wanted, first=first, last=first + more)


def request_text(comments: Sequence[Comment], note: str) -> str:
    """The request that carries comments to the model."""
    about_plan = all(comment.path == PLAN for comment in comments)
    wish = "Revise the plan, and give all of it again." if about_plan else "Address each one."
    opening = f"I left {plural(len(comments), 'review comment')}. {wish}"
    listed = (f"{n}. {comment.place}: {comment.text}" for n, comment in enumerate(comments, 1))
    return "\n".join([opening, *listed, *filter(None, [note])])


def quoted_text(comments: Sequence[Comment]) -> str:
    """The lines that the comments are on, numbered as in `request_text`."""
    parts = [
        "\n".join([f"Comment {n}, {comment.place}:", *(f"> {text}" for text in comment.quote)])
        for n, comment in enumerate(comments, 1)
        if comment.quote
    ]
    return "\n\n".join(parts)


async def _content(conversation: Conversation, path: str) -> bytes | None:
    if path == PLAN:
        return latest_plan(conversation.state.conversation).encode()
    return await conversation.checkout.workspace.text_on_disk(path)


async def _keep(conversation: Conversation, path: str) -> FileState | None:
    workspace = conversation.checkout.workspace
    if path == PLAN:
        return await workspace.keep_text(latest_plan(conversation.state.conversation))
    return (await workspace.keep_files([path])).get(path)


def _texts(content: bytes) -> list[str]:
    return [line.rstrip(b"\r\n").decode("utf-8-sig", "replace") for line in split_lines(content)]
