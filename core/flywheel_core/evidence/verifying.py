"""Judging each commit by the evidence on its tree. It needs no network and no model."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec import Struct

from flywheel_core.evidence.envelope import Signed
from flywheel_core.evidence.notes import Commit, Note, Notes
from flywheel_core.evidence.statement import Predicate
from flywheel_core.project.git import Git

Standing = Literal["ok", "missing", "stale", "altered", "untrusted", "failing", "disputed"]


class Finding(Struct, frozen=True):
    """What the evidence says about one commit, and whether it can be relied on."""

    commit: Commit
    standing: Standing
    why: str = ""
    evidence: Predicate | None = None
    signer: str = ""
    """The name of a trusted key, or the fingerprint of another."""
    trusted: bool = False

    @property
    def is_of_another_step(self) -> bool:
        """Whether the tree was compared with another than its parent's, as before a squash."""
        return bool(self.evidence and self.commit.base not in ("", self.evidence.base))


def verify(git: Git, commits: Sequence[Commit], signers: Mapping[str, str] | None) -> list[Finding]:
    """Judge these commits. With `signers`, only their evidence counts. This blocks."""
    return judge(commits, notes_for(git, commits), signers)


def notes_for(git: Git, commits: Sequence[Commit]) -> Mapping[str, Note]:
    """Read these commits' notes, by tree. If one has none, read all: it may have been rebased."""
    notes, trees = Notes(git), {commit.tree for commit in commits}
    return notes.read(trees if trees.issubset(notes.trees) else notes.trees)


def judge(
    commits: Sequence[Commit], found: Mapping[str, Note], signers: Mapping[str, str] | None
) -> list[Finding]:
    """Judge commits by the notes that `notes_for` found."""
    trees = {commit.tree for commit in commits}
    checked_as = {
        signed.statement.predicate.authorship: tree
        for tree, note in found.items()
        if tree not in trees
        for signed in note.signed
    }
    return [_judge(commit, found.get(commit.tree), checked_as, signers) for commit in commits]


def _judge(
    commit: Commit,
    note: Note | None,
    checked_as: Mapping[str, str],
    signers: Mapping[str, str] | None,
) -> Finding:
    if note and note.faults:
        return Finding(commit, "altered", note.faults[0])
    if not (note and note.signed):
        if tree := checked_as.get(commit.authorship):
            why = f"its files have changed since they were checked as the tree {tree[:12]}"
            return Finding(commit, "stale", why)
        return Finding(commit, "missing", "its tree has no evidence")
    known = [signed for signed in note.signed if signed.signer in (signers or ())]
    signed = deciding(known or note.signed, commit.base)
    evidence, name = signed.statement.predicate, (signers or {}).get(signed.signer, signed.signer)
    if signers is not None and not known:
        return Finding(commit, "untrusted", "its signer is not among the signers", evidence, name)
    standing: Standing = "failing" if evidence.verdict == "failing" else "ok"
    return Finding(commit, standing, "", evidence, name, bool(known))


def deciding(statements: Sequence[Signed], base: str = "") -> Signed:
    """Choose among the statements about one tree: each signer's latest, and a failing one first.

    Of one signer's, those that compare the tree with `base` come before the others.
    """
    in_order = sorted(
        statements,
        key=lambda one: (one.statement.predicate.base == base, one.statement.predicate.time),
    )
    latest = {signed.signer: signed for signed in in_order}.values()
    return max(
        latest,
        key=lambda one: (
            one.statement.predicate.verdict == "failing",
            one.statement.predicate.base == base,
            one.statement.predicate.time,
        ),
    )
