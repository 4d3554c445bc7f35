"""Pushing the branch and its evidence, and opening a pull request through gh."""

import asyncio
from collections.abc import Sequence

from flywheel_core.config.programs import find_program
from flywheel_core.controller.controller import Controller
from flywheel_core.evidence.notes import list_commits
from flywheel_core.evidence.verifying import Finding, judge, notes_for
from flywheel_core.evidence.wording import fenced, table
from flywheel_core.model.errors import ConfigError, FlywheelError
from flywheel_core.model.questions import Choice, Question
from flywheel_core.publishing.consent import require_a_yes
from flywheel_core.publishing.sharing import default_remote, push_evidence
from flywheel_core.publishing.user_git import UserGit, at_terminal
from flywheel_core.util.text import clip, json_safe, one_line, plural

_CHOICES = (Choice("yes", "Send it", "y"), Choice("no", "Do not send it", "n"))
_MOST_MESSAGES = 15_000
"""Characters. With a full table, the body stays within GitHub's 65,536."""


async def open_pull_request(controller: Controller, base: str, yes: bool) -> str:
    """Show what would be sent, and send it after a yes. `base` is empty for the default branch."""
    conversation = controller.conversation
    git = UserGit(conversation.location, conversation.host.env)
    remote = await default_remote(git)
    base = base or await _default_branch(git, remote)
    branch = await git.ask("symbolic-ref", "-q", "--short", "HEAD")
    if not branch or branch == base:
        raise ConfigError(
            f"A pull request needs a branch other than {base}. `!git switch -c NAME` makes one."
        )
    if not (start := await git.commit_id(f"refs/remotes/{remote}/{base}")):
        raise ConfigError(f"{remote} has no branch {base} that is known here. Try `!git fetch`.")
    if not (commits := await asyncio.to_thread(list_commits, git.safe, f"{start}..HEAD")):
        raise ConfigError(f"{branch} has no commit that {base} lacks. /commit makes one.")
    notes = await asyncio.to_thread(notes_for, git.safe, commits)
    findings = await asyncio.to_thread(judge, commits, notes, None)
    title = conversation.masker.mask(one_line(commits[0].subject, 200))
    body = conversation.masker.mask(await _body(git, start, findings))
    has_gh = find_program("gh", git.env) is not None
    own = (notes[commit.tree] for commit in commits if commit.tree in notes)
    has_requests = any(s.statement.predicate.requests for note in own for s in note.signed)
    carried = "evidence that holds your requests" if has_requests else "the evidence"
    what = f"Push {plural(len(commits), 'commit')} of {branch} to {remote}, with {carried}"
    what += f", and open a pull request into {base}" * has_gh
    if not yes:
        question = Question("confirm", f"{what}?", _CHOICES, body=f"Title: {title}\n\n{body}")
        await require_a_yes(controller, question, "Nothing was sent.", "/pr --yes sends it.")

    async def push() -> None:
        await push_evidence(git, remote)  # First, so that the branch's CI finds it.
        await git.run("push", "-q", "--", remote, f"{commits[-1].id}:refs/heads/{branch}")

    with conversation.activity("Pushing"):
        await at_terminal(controller.terminal, "Running git push", push)
        if not await git.ask("config", f"branch.{branch}.merge"):
            await git.ask("branch", f"--set-upstream-to={remote}/{branch}")
    pushed = f"Pushed {branch} and its evidence to {remote}."
    by_hand = f"Open the pull request with this.\n\n{title}\n\n{body}"
    if not has_gh:
        return f"{pushed} gh is not installed. {by_hand}"
    creating = ("pr", "create", f"--title={title}", f"--base={base}", "--body-file=-")
    try:
        said = await git.raw(*creating, feed=body.encode(), program="gh")
    except FlywheelError as error:
        raise FlywheelError(f"{pushed} {error}") from None
    return f"{pushed} Opened {one_line(said.decode(errors='replace'), 300)}"


async def _default_branch(git: UserGit, remote: str) -> str:
    if named := await git.ask("symbolic-ref", "-q", f"refs/remotes/{remote}/HEAD"):
        return named.removeprefix(f"refs/remotes/{remote}/")
    for name in ("main", "master"):
        if await git.commit_id(f"refs/remotes/{remote}/{name}"):
            return name
    raise ConfigError(f"The default branch of {remote} is not known. Name it: /pr BRANCH")


async def _body(git: UserGit, start: str, findings: Sequence[Finding]) -> str:
    """A model may have drafted the messages, so nothing in them is drawn or notifies anyone."""
    options = ("--reverse", "--no-show-signature", "--no-notes", "--format=%B")
    messages = clip(json_safe(await git.run("log", *options, f"{start}..HEAD")), _MOST_MESSAGES)
    checking = f"flywheel evidence fetch\nflywheel evidence verify --rerun {start[:12]}..HEAD"
    parts = (fenced(messages), "### Evidence", table(findings), "To check it:", fenced(checking))
    return "\n\n".join(parts)
