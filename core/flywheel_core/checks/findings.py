"""Reading a check's output: which lines report a problem, and which of those are new. No I/O."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterator
from itertools import pairwise

from flywheel_core.util.patterns import regex
from flywheel_core.util.text import clip, plural

_WIDTH = 400
_ESCAPE = regex(r"\x1b\[[0-9;?]*[A-Za-z]")
_PROBLEM = regex(
    r"(?i:\b(?:errors?|fail(?:s|ed|ures?|ing)?|panic(?:ked)?|fatal|not ok|undefined reference)\b)"
    r"|\w(?:Error|Exception)\b|\w\.\w{1,6}[:(]\d+[:,)]|^E {2,}|^[A-Z]{1,4}\d{3,4} "
    r"|^\s*(?:[✖✕✗×●]|\d+\)) "
)
_NO_PROBLEM = regex(
    r"^\s*\d*\s*\|"  # A quoted line of source.
    r"|^\s*at |^\s*File \"|: in \S+$|^\s+\S.* \(\S+:\d+:\d+\)$|^\s+\S+\.go:\d+ \+0x"  # A frame.
    r"|^\s*(?:ok\b|[✔✓▶]|# Subtest|=== RUN|--- (?:PASS|SKIP)|PASS\b|(?:Compil|Check|Runn)ing )"
    r"|\.\.\. (?:ok|ignored|skipped.*)$|\bPASSED\b|%\]$|^⎯"
    r"|^(?:(?!error).)*?(?:\bwarning|: note)\b"
)
_QUOTED = regex(r"^\s*\d*\s*\||^\s*--> |^\s*= |: note: |^\s+at ")
_TOTAL = regex(
    r"(?i)\b(\d{1,9}) (?:previous )?(?:errors?|failed|failures?|failing|problems?|fixable)\b"
    r"|^[#ℹ] fail (\d{1,9})|\b(?:failures|errors)=(\d{1,9})"
)
_VARYING = regex(
    r"(?<=[\w\])]):\d+(?::\d+)?|\(\d+(?:,\d+)?\)|\bline \d+|^\s*(?:not ok \d+|\d+[:)]\d*)"
    r"|\(?\b\d+(?:\.\d+)? ?(?:[mµn]?s|secs?|seconds)\b\)?|duration_ms:? \S+"
    r"|\d{4}-\d\d-\d\d[T ][\d:_.]+|0x[0-9a-f]+|\b[0-9a-f]{12,}\b|/tmp/\S+|[=_-]{3,}"
)
_MISSING = regex(
    r"(?m)^(?:\S*sh|g?make\S*|env): (?:(?:line )?\d+: )?(?P<a>[^\s:]+): "
    r"(?:(?:command )?not found|No such file or directory)$|^'(?P<c>[^']+)' is not recognized as an"
    r"|^\S*python[\d.]*(?:\.exe)?: No module named (?P<d>\S+)$"
    r"|^error: Failed to spawn: `(?P<e>[^`]+)"
    r"|^error: no such command: `(?P<f>[^`]+)|^error: '(?P<g>[^']+)' is not installed for the"
    r"|^error: rustup could not choose a version of (?P<h>\S+)"
)
_NOT_FETCHED = regex(
    r"(?m)^(?:error:| +×) Failed to (?:download|build|prepare|fetch)\b.*(?:\n .*){0,8}?"
    r"(?:Failed to fetch: `|Network connectivity is disabled)"
)


def lines_of(output: str) -> list[str]:
    """Split output into lines as a terminal would show them, cut short enough to match quickly."""
    lines = _ESCAPE.sub("", output).split("\n")
    return [line.rstrip().rpartition("\r")[2][:_WIDTH] for line in lines]


def nothing_ran(output: str, exit_code: int) -> str:
    """Return why the output is neither a pass nor a failure, or "" if it is one of them."""
    lines = [line for line in lines_of(output) if line]
    tail = "\n".join(lines[-12:])
    launcher = re.search(r"(?m)Error 127$|^error: |: No module named ", tail)
    if exit_code and (exit_code in (127, 9009) or launcher) and (match := _MISSING.search(tail)):
        return f"{match[match.lastgroup or 0]} is not installed"
    if exit_code and _NOT_FETCHED.search(tail):
        return "uv could not download its packages"
    totals = re.findall(r"(?m)^(?:running|Ran|[#ℹ] tests) (\d+)(?: tests?\b|$)", "\n".join(lines))
    none_collected = exit_code == 5 and re.search(r"no tests ran|\d+ deselected in", tail)
    if none_collected or (exit_code in (0, 5) and set(totals) == {"0"}):
        return "it found no tests"
    return ""


def new_problems(now: list[str], before: list[str]) -> list[int]:
    """The lines of `now` that report a problem which `before` does not."""
    problems, known = dict(_problems(now)), Counter(text for _, text in _problems(before))
    if not problems:
        # With no line that is known to mean trouble, any line may.
        problems = {number: key(line) for number, line in enumerate(now) if line.strip()}
        known = Counter(map(key, before))
    new = []
    for number, text in problems.items():
        known[text] -= 1
        if known[text] < 0:
            new.append(number)
    if not new and _total(now) > _total(before):
        return [number for number, line in enumerate(now) if _TOTAL.search(line)]
    return new


def excerpt(lines: list[str], room: int, new: Collection[int] | None = None) -> str:
    """Cut output down to its problems, their context and its ending, in `room` characters.

    With `new`, only those problems.
    """
    problems = [number for number, _ in _problems(lines)]
    old = set() if new is None else set(problems).difference(new)
    for number in sorted(old):
        # The source and notes that are quoted under it go with it.
        while number + 1 < len(lines) and number + 1 not in old:
            if not _QUOTED.search(lines[number := number + 1]):
                break
            old.add(number)
    whole = "\n".join(lines).strip("\n")
    if not old and (len(whole) <= room or not problems):
        return whole if len(whole) <= room else clip(whole, room)
    wanted = problems if new is None else sorted(new)
    kept: set[int] = set()
    ending = range(max(0, len(lines) - 4), len(lines))
    # Some tools name the file once, above its indented problems.
    tops = [number for number, line in enumerate(lines) if line[:1].strip()]
    headings = [tops[at - 1] for n in wanted[:20] if (at := bisect_right(tops, n))]
    # First the problems themselves, then ever more of their surroundings.
    around = ([n + step for n in wanted[:20]] for step in (1, -1, 2, 3, -2, 4, 5, -3, 6, 7, 8))
    room -= 100
    for numbers in (wanted[:20], headings, ending, wanted[20:], *around):
        for number in numbers:
            if 0 <= number < len(lines) and number not in kept and number not in old:
                cost = len(lines[number]) + len("\n[...]\n")
                if lines[number] and cost <= room:
                    room -= cost
                    kept.add(number)
    shown = [
        f"[...]\n{lines[number]}" if any(lines[last + 1 : number]) else lines[number]
        for last, number in pairwise([-1, *sorted(kept)])
    ]
    if left := len(set(wanted) - kept):
        shown.append(f"[{plural(left, 'more line')} of problems left out]")
    if old:
        shown.append("[Problems that were there before this turn are left out]")
    return "\n".join(shown).strip("\n")


def _problems(lines: list[str]) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(lines):
        if line.lstrip().startswith("--> ") or not _PROBLEM.search(line):
            continue
        if _NO_PROBLEM.search(line) or _is_total(line):
            continue
        following = lines[number + 1].lstrip() if number + 1 < len(lines) else ""
        yield number, key(line + following if following.startswith("--> ") else line)


def _is_total(line: str) -> bool:
    return bool(_TOTAL.search(line)) and not re.match(r"E |FAILED \w|ERROR |\S+[:(]\d", line)


def _total(lines: list[str]) -> int:
    matches = (match for line in lines for match in _TOTAL.finditer(line))
    return sum(int(match[match.lastindex or 0]) for match in matches)


def key(line: str) -> str:
    """Normalise a line by removing what differs from run to run."""
    return " ".join(_VARYING.sub("", line).split())
