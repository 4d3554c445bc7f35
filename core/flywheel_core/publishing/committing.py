"""Committing a session's changes: stage them, check that very tree, commit, and sign."""

import asyncio
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec import Struct

from flywheel_core.checks.check_runner import Reach
from flywheel_core.checks.files import few, is_under
from flywheel_core.controller.controller import Controller
from flywheel_core.evidence.notes import list_commits
from flywheel_core.model import entries as e
from flywheel_core.model.errors import FlywheelError
from flywheel_core.model.questions import Choice, Question
from flywheel_core.publishing.attesting import attest, other_sessions
from flywheel_core.publishing.consent import require_a_yes
from flywheel_core.publishing.message import drafted_message
from flywheel_core.publishing.staging import Staged, stage, update_users_index
from flywheel_core.publishing.tree_checks import TreeVerdict, check_tree
from flywheel_core.publishing.trees import changed_between, changed_submodules, index_copy
from flywheel_core.publishing.user_git import UserGit, at_terminal
from flywheel_core.util.text import json_safe, one_line, plural
from flywheel_core.util.waiting import uncancellable

_UNDER_WAY = {
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
}
_HOOK_SETTINGS = (".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml", ".husky")
_CHOICES = (Choice("yes", "Yes", "y"), Choice("no", "No, do not commit", "n"))
_NOTHING = "Nothing was committed."
_ENTANGLED = "Changes that may be yours cannot be told from the session's in"


class CommitOptions(Struct, frozen=True, kw_only=True):
    """What the user gave to /commit."""

    message: str = ""
    yes: bool = False
    """Take the drafted message."""
    with_mine: bool = False
    """Commit a file whole where the user's edits cannot be left out."""
    with_requests: bool = False
    """Put the user's requests in the evidence."""


class Committer:
    """Makes one commit of the session's changes."""

    def __init__(self, controller: Controller, options: CommitOptions) -> None:
        self._controller, self._options = controller, options
        self._conversation = conversation = controller.conversation
        self._git = UserGit(conversation.location, conversation.host.env)

    async def commit(self) -> str:
        """Return what was done. Raises FlywheelError if it was refused or declined."""
        git, conversation = self._git, self._conversation
        if doing := await asyncio.to_thread(_operation_under_way, git.folder):
            raise FlywheelError(f"A {doing} is under way. Finish or abort it, then commit.")
        head, first = await git.commit_id("HEAD"), await self._last_commit()
        base, sets = await git.tree_of(head), conversation.state.undo_stack.since(first)
        said = (entry.payload for entry in conversation.state.conversation if entry.seq > first)
        requests = [payload.text for payload in said if isinstance(payload, e.UserSaid)]
        with index_copy(git.folder) as index:
            staged = await stage(conversation.checkout.workspace, git, sets, head, index)
            if staged.tree == base:
                none = "`flywheel commit --session ID` commits another session's."
                raise FlywheelError(
                    await self._in_submodules(base)
                    or f"This session has no changes that are not committed. {none}"
                )
            await self._settle_whose(staged.entangled)
            await self._settle_hooks(await self._paths(base, staged.tree))
            verdict = await self._checked(base, staged.tree)
            message = self._options.message or await drafted_message(
                self._controller, git, base, staged.tree, requests, self._options.yes
            )
            if not message:
                raise FlywheelError(_NOTHING)
            made, verdict = await self._run_git(head, index, message, staged, verdict)
        return await uncancellable(self._finish(made, base, verdict, staged, requests))

    async def _last_commit(self) -> int:
        """Find the entry up to which this branch has the session's changes."""
        for entry in reversed(self._conversation.ledger.entries):
            if isinstance(made := entry.payload, e.CommitMade):
                is_here = await self._git.ask("merge-base", "--is-ancestor", made.commit, "HEAD")
                if is_here is not None:
                    return entry.seq
        return 0

    async def _paths(self, base: str, tree: str) -> list[str]:
        files = await asyncio.to_thread(changed_between, self._git.safe, base, tree)
        return [file.path for file in files]

    async def _in_submodules(self, tree: str) -> str:
        """Say which of the session's changes are in submodules, or return ""."""
        apart = await changed_submodules(self._git, tree)
        paths = (p for each in self._conversation.state.undo_stack.since(0) for p in each.paths)
        if inside := sorted({p for p in paths if any(is_under(p, at) for at in apart)}):
            return f"Left out, as part of a submodule: {few(inside)}. Commit that there, with git."
        return ""

    async def _settle_whose(self, entangled: Sequence[str], why: str = _ENTANGLED) -> None:
        if entangled and not self._options.with_mine:
            await self._confirm(
                "Commit these files whole?",
                f"{why} {few(entangled, 10)}.",
                "--with-mine commits them whole.",
            )

    async def _settle_hooks(self, paths: Sequence[str]) -> None:
        """Hooks run outside the sandbox, so the user must know if the model has changed one."""
        named = await self._git.run("rev-parse", "--git-path", "hooks")
        hooks = self._conversation.location.name(
            await asyncio.to_thread((self._git.root / named).resolve)
        )
        touched = {
            *paths,
            *(p for c in self._conversation.state.undo_stack.since(0) for p in c.paths),
        }
        places = (hooks, *_HOOK_SETTINGS)
        if own := sorted(p for p in touched if any(p == at or is_under(p, at) for at in places)):
            await self._confirm(
                "Run git hooks that this session changed?",
                f"Git's hooks run as you, with no sandbox, and the session changed {few(own)}.",
                "Commit at a terminal, or with git itself.",
            )

    async def _checked(self, base: str, tree: str) -> TreeVerdict:
        """Check a tree, and go on with a failing one only if the user says so."""
        mode = self._conversation.settings.verify_mode
        reach: Reach = "commit" if mode == "on" else mode
        verdict = await check_tree(self._conversation, self._git, base, tree, reach)
        payloads = (entry.payload for entry in self._conversation.ledger.entries)
        decided = {p.call_id: p.verdict.by for p in payloads if isinstance(p, e.GateDecided)}
        if any(decided.get(check.call_id) == "nobody_to_ask" for check in verdict.checks):
            raise FlywheelError(
                f"The checks need approval, and nobody is here to ask. {_NOTHING} "
                "--mode edit runs them."
            )
        if verdict.evidence.verdict == "failing":
            await self._confirm(
                "Commit although a check fails?", verdict.evidence.line, "Fix that first."
            )
        return verdict

    async def _confirm(self, title: str, why: str, otherwise: str) -> None:
        question = Question("confirm", title, _CHOICES, why)
        await require_a_yes(self._controller, question, _NOTHING, otherwise)

    async def _run_git(
        self, head: str | None, index: Path, message: str, staged: Staged, verdict: TreeVerdict
    ) -> tuple[str, TreeVerdict]:
        """Commit. If a hook changed the tree, that is checked, and a refusal takes it back."""
        git = self._git
        if await git.commit_id("HEAD") != head:
            raise FlywheelError(f"HEAD has moved meanwhile. {_NOTHING} Commit again.")
        try:
            with self._conversation.activity("Committing"):
                committing = partial(
                    git.run, "commit", "-q", "-F", "-", feed=message.encode(), index=index
                )
                await at_terminal(self._controller.terminal, "Running git commit", committing)
            made = await git.run("rev-parse", "HEAD")
            if (committed := await git.tree_of(made)) != staged.tree:
                left = await git.run("diff", "--name-only", "--no-renames", "-z", index=index)
                taken = staged.others.difference(map(json_safe, left.split("\0")))
                added = [
                    path for path in await self._paths(staged.tree, committed) if path in taken
                ]
                await self._settle_whose(added, "A git hook added your own changes in")
                staged.partial[:] = [path for path in staged.partial if path not in added]
                verdict = await self._checked(await git.tree_of(head), committed)
        except BaseException:
            await uncancellable(self._take_back(head, index))
            raise
        return made, verdict

    async def _take_back(self, head: str | None, index: Path) -> None:
        """Move the branch back if it stands on our commit, which then has no evidence."""
        git, made = self._git, await self._git.commit_id("HEAD")
        if made in (None, head) or await git.commit_id("HEAD^") != head:
            return
        if await git.tree_of(made) == await git.run("write-tree", index=index):
            moving = ("HEAD", head, str(made)) if head else ("-d", "HEAD", str(made))
            await git.run("update-ref", "-m", "flywheel: commit taken back", *moving)

    async def _finish(
        self, made: str, base: str, verdict: TreeVerdict, staged: Staged, requests: Sequence[str]
    ) -> str:
        git, conversation, ledger = self._git, self._conversation, self._conversation.ledger
        (commit,) = await asyncio.to_thread(list_commits, git.safe, made)
        paths = await self._paths(base, commit.tree)
        done = f"Committed {plural(len(paths), 'file')} as {made[:10]}: {one_line(commit.subject)}"
        lines = [done, verdict.evidence.line]
        if staged.partial:
            lines.append(f"Other edits in {few(staged.partial)} were left out.")
        lines += filter(None, [await self._in_submodules(commit.tree)])
        try:
            await update_users_index(git, base, commit.tree, staged)
        except FlywheelError as error:
            lines.append(f"The index was not brought up to date; `git reset` does that. {error}")
        shared = requests if self._options.with_requests else ()
        try:
            others = await other_sessions(conversation) if staged.entangled else []
            await attest(conversation, git, commit, base, verdict, shared, others)
        except FlywheelError as error:
            raise FlywheelError(f"{done}\nIts evidence could not be stored. {error}") from None
        finally:
            ledger.append(
                e.CommitMade(
                    commit=made, tree=commit.tree, paths=tuple(paths), evidence=verdict.evidence
                )
            )
            ledger.append(e.ModelTold(f"The user committed the changes so far as {made[:10]}."))
        return "\n".join(lines)


def _operation_under_way(git_folder: Path) -> str | None:
    return next((what for name, what in _UNDER_WAY.items() if (git_folder / name).exists()), None)
