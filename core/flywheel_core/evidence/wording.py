"""Evidence in words: for a terminal, and as a Markdown table in which all text stays text."""

import re
from collections.abc import Iterator, Sequence

from flywheel_core.evidence.statement import Predicate
from flywheel_core.evidence.verifying import Finding
from flywheel_core.util.text import escape_controls, one_line, plural

_MOST_ROWS = 100
FETCH = "Git does not fetch evidence by itself: `flywheel evidence fetch` does."


def signer_words(finding: Finding, own: str) -> str:
    name = one_line(finding.signer, 80)
    if finding.trusted:
        return f"signed by {name}"
    return "signed with your own key" if name == own else f"signed by an unknown signer, {name}"


def finding_lines(finding: Finding, own: str = "") -> str:
    """Say in two or three lines how one commit stands. `own` is the reader's key's fingerprint."""
    commit, evidence = finding.commit, finding.evidence
    lines = [f"{commit.id[:10]} {finding.standing}: {one_line(commit.subject, 72)}"]
    if finding.why:
        lines.append(f"  {one_line(finding.why[0].upper() + finding.why[1:], 1000)}.")
    if evidence:
        lines.append(f"  {one_line(evidence.line, 300)} ({signer_words(finding, own)})")
    if finding.is_of_another_step:
        lines.append("  That compares these files with another tree than this commit's parent.")
    return "\n".join(lines)


def closing_line(findings: Sequence[Finding], rerun: bool, own: str = "") -> str:
    """Sum up a verification."""
    bad, commits = sum(one.standing != "ok" for one in findings), plural(len(findings), "commit")
    if bad:
        lacking = any(one.standing in ("missing", "stale") for one in findings)
        adding = " `flywheel evidence add RANGE` checks and signs those that lack evidence."
        return f"Not verified: {bad:,} of {commits}.{adding * lacking}"
    said = f"Verified: the evidence of {commits} is intact"
    said += ", and the checks agree when run again." if rerun else "."
    if not all(one.trusted or one.signer == own for one in findings):
        said += " The signer is unknown: anyone can sign. --signers FILE names the keys to trust."
    return said


def details(finding: Finding, own: str = "") -> str:
    """Lay out all that one commit's evidence says."""
    lines = [finding_lines(finding, own)]
    if evidence := finding.evidence:
        for title, items in _sections(evidence):
            if items:
                lines += (f"{title}:", *(f"  {one_line(item, 1000)}" for item in items))
    return "\n".join(lines)


def _sections(evidence: Predicate) -> Iterator[tuple[str, Sequence[str]]]:
    results = (
        f"{check.result.replace('_', ' ')}: {check.command}{check.reason and f' ({check.reason})'}"
        for check in evidence.checks
    )
    yield "Checks", list(results)
    yield "Proof, failing before and passing after", evidence.proof
    yield "Newly failing", evidence.newly_failing
    yield "Changed tests", evidence.changed_tests
    yield "Flaky", evidence.flaky
    yield "Not checked", evidence.not_checked
    written = (
        f"{file.path}:{','.join(map(_span, file.lines))} by {file.model}"
        for file in evidence.written
    )
    yield "Lines that a model wrote", list(written)
    yield "Requests", evidence.requests
    facts = {
        "models": ", ".join(evidence.models),
        "compared with the tree": evidence.base,
        "harness": evidence.harness_sha256,
        "ledger head": evidence.ledger_head,
        "made": f"{evidence.time} by Flywheel {evidence.flywheel}",
    }
    yield "Record", [f"{name}: {value}" for name, value in facts.items() if value]


def _span(lines: tuple[int, int]) -> str:
    return "-".join(map(str, dict.fromkeys(lines)))


def table(findings: Sequence[Finding]) -> str:
    """Build a Markdown table with a row for each commit. Those that do not verify come first."""
    rows = ["| Commit | Evidence | Verdict | Checks | Not checked |", "|---|---|---|---|---|"]
    for finding in sorted(findings, key=lambda one: one.standing == "ok")[:_MOST_ROWS]:
        evidence = finding.evidence
        standing = "intact" if finding.standing == "ok" else f"**{finding.standing}**"
        cells = [
            f"{finding.commit.id[:10]} {_code(finding.commit.subject, 72)}",
            f"{standing} {_code(finding.why or f'signed by {finding.signer}', 400)}",
            *(_cells(evidence) if evidence else ("", "", "")),
        ]
        rows.append(f"| {' | '.join(cells)} |")
    if (more := len(findings) - _MOST_ROWS) > 0:
        rows.append(f"\nAnd {plural(more, 'more commit')}.")
    return "\n".join(rows)


def _cells(evidence: Predicate) -> tuple[str, str, str]:
    passed = sum(check.result == "passed" for check in evidence.checks)
    checks = f"{passed} of {len(evidence.checks)} passed" if evidence.checks else "none"
    if changed := len(evidence.changed_tests):
        checks += f"; **{plural(changed, 'test')} changed**"
    return _code(evidence.line, 200), checks, _code("; ".join(evidence.not_checked), 120)


def _fence(text: str, least: int) -> str:
    return "`" * max(least, 1 + max(map(len, re.findall("`*", text))))


def _code(text: str, width: int) -> str:
    """In a code span nothing is a link, a mention or markup. A bar would still end the cell."""
    text = one_line(text, width).replace("|", "\N{BROKEN BAR}")
    return f"{_fence(text, 1)} {text} {_fence(text, 1)}" if text else ""


def fenced(text: str) -> str:
    """Wrap text in a Markdown code block that it cannot close."""
    text = escape_controls(text.strip("\n"))
    return f"{_fence(text, 3)}text\n{text}\n{_fence(text, 3)}"
