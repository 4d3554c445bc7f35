"""`flywheel evidence`: show, verify and exchange the evidence of commits, in any clone."""

from __future__ import annotations

import argparse
import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from flywheel_core.evidence import wording
from flywheel_core.evidence.envelope import read_signers
from flywheel_core.evidence.notes import Notes, list_commits
from flywheel_core.evidence.verifying import Finding, verify
from flywheel_core.ledger.seal import fingerprint, own_public_key, sign_bytes
from flywheel_core.model.errors import ConfigError, FlywheelError
from flywheel_core.project.project import Project
from flywheel_core.publishing.sharing import default_remote, fetch_evidence, push_evidence
from flywheel_core.publishing.user_git import UserGit
from flywheel_core.storage.home import find_home
from flywheel_core.util.text import one_line
from flywheel_tui.modes.wording import say

if TYPE_CHECKING:
    from flywheel_core.session import Session

EXAMPLES = """\
flywheel evidence show                  # of HEAD
flywheel evidence fetch                 # git does not fetch it by itself
flywheel evidence verify main..HEAD
flywheel evidence verify main..HEAD --signers team.txt --rerun
flywheel evidence add main..HEAD        # after a rebase, or commits by hand
flywheel evidence push
flywheel evidence key                   # a line for team.txt
"""


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", metavar="ACTION", required=True)
    show = actions.add_parser("show", help="say all that a commit's evidence holds")
    show.add_argument("revisions", nargs="?", default="HEAD", metavar="REV", help="HEAD by default")
    check = actions.add_parser("verify", help="exit 0 if each commit's evidence holds, else 1")
    check.add_argument(
        "revisions", nargs="?", default="HEAD", metavar="RANGE", help="A..B, or one commit (HEAD)"
    )
    check.add_argument("--rerun", action="store_true", help="run the checks again, in the sandbox")
    add = actions.add_parser(
        "add", help="check the commits that lack evidence, and sign the result"
    )
    add.add_argument("revisions", nargs="?", default="HEAD", metavar="RANGE", help="as for verify")
    for each in (show, check, add):
        each.add_argument("--signers", type=Path, metavar="FILE", help="the keys to trust")
        forms = each.add_mutually_exclusive_group()
        forms.add_argument("--json", action="store_true", help="print JSON")
        forms.add_argument("--markdown", action="store_true", help="print a Markdown table")
    for name, what in (("fetch", "merge in a remote's evidence"), ("push", "send the evidence")):
        exchange = actions.add_parser(name, help=what)
        exchange.add_argument("remote", nargs="?", metavar="REMOTE", help="as for `git push`")
    actions.add_parser("key", help="print your public key, as a line for a file of signers")


def run(args: argparse.Namespace) -> int:
    if args.action == "key":
        print(sign_bytes(find_home(os.environ), b"")[0])
        return 0
    git = UserGit(Project.find(Path.cwd(), os.environ), os.environ)
    if args.action in ("fetch", "push"):
        say(asyncio.run(_exchange(git, args.action, args.remote)))
        return 0
    signers = read_signers(args.signers) if args.signers else None
    if not (commits := list_commits(git.safe, args.revisions)):
        raise ConfigError(f"There is no commit in {one_line(args.revisions)}. Give it as OLD..NEW.")
    findings, rerun = verify(git.safe, commits, signers), getattr(args, "rerun", False)
    if rerun:
        findings = asyncio.run(_rerun(git.root, findings))
    elif args.action == "add":
        asyncio.run(_add(git.root, findings))
        findings = verify(git.safe, commits, signers)
    own = "" if args.markdown else _own_signer()  # A table is for others to read.
    closing = wording.closing_line(findings, rerun, own)
    if not (any(finding.evidence for finding in findings) or Notes(git.safe).trees):
        closing += f" {wording.FETCH}"
    if args.json:
        print(msgspec.json.encode({"schema": "flywheel.evidence/v1", "commits": findings}).decode())
    elif args.markdown:
        say(f"{wording.table(findings)}\n\n{closing}")
    else:
        words = wording.details if args.action == "show" else wording.finding_lines
        say("\n".join([*(words(finding, own) for finding in findings), closing]))
    if args.action == "show":
        return int(any(finding.evidence is None for finding in findings))
    return int(any(finding.standing != "ok" for finding in findings))


def _own_signer() -> str:
    """Verifying needs no home and no key, so one that cannot be read is no error."""
    with suppress(FlywheelError):
        if key := own_public_key(find_home(os.environ)):
            return fingerprint(key)
    return ""


async def _exchange(git: UserGit, action: str, remote: str | None) -> str:
    remote = remote or await default_remote(git)
    if action == "fetch":
        found = await fetch_evidence(git, remote)
        return f"Merged the evidence from {remote}." if found else f"{remote} has no evidence."
    sent = await push_evidence(git, remote)
    return (
        f"Pushed the evidence to {remote}."
        if sent
        else f"There is no evidence that {remote} lacks."
    )


async def _rerun(root: Path, findings: Sequence[Finding]) -> list[Finding]:
    async with _checking(root, "auto") as session:
        return [await session.rerun(finding) for finding in findings]


async def _add(root: Path, findings: Sequence[Finding]) -> None:
    lacking = {
        (one.commit.tree, one.commit.base): one.commit
        for one in findings
        if one.standing != "ok" or one.is_of_another_step
    }
    if lacking:
        async with _checking(root, "edit") as session:
            await session.add_evidence(list(lacking.values()))


@asynccontextmanager
async def _checking(root: Path, mode: str) -> AsyncIterator[Session]:
    """Open a session that only runs checks, and is not saved."""
    from flywheel_core.session import Options, Session
    from flywheel_tui.commands.commit import print_progress
    from flywheel_tui.modes.asking import terminal_asker

    # The commands may be a stranger's, so the user's own loose settings must not reach them.
    flags = {"permission_mode": mode, "network": "ask"}
    options = Options(root, dict(os.environ), flags, save=False, mcp=False, offline=True)
    session = Session(options, terminal_asker() if mode == "edit" and os.isatty(0) else None)
    session.subscribe(print_progress)
    try:
        yield session
    finally:
        await session.close()
