"""Twenty changes of behaviour, model-written by the author of the scenarios.

Each is a name, a package of the core, a text that occurs once in that package, and its replacement.
"""

PLANTED = [
    ("a word of the system prompt", "agent", "Answer briefly", "Answer fully"),
    ("a tool's description", "tools", "Read a text file as numbered", "Read a file as numbered"),
    ("a short page", "tools", "min(arguments.limit, PAGE_LINES)", "min(arguments.limit, 1_999)"),
    ("the next page skips a line", "tools", "offset={first + given}", "offset={first + given + 1}"),
    ("fewer matches from grep", "tools", "MOST_MATCHES = 200", "MOST_MATCHES = 199"),
    ("a longer clipped line", "tools", "LINE_WIDTH = 2_000", "LINE_WIDTH = 2_100"),
    (
        "one step over the limit",
        "agent",
        "self._steps < self._step_limit",
        "self._steps <= self._step_limit",
    ),
    ("a later nudge", "agent", "_NUDGE_AT = 3", "_NUDGE_AT = 4"),
    ("a result is not masked", "agent", "clip(safe(outcome.text),", "clip(outcome.text,"),
    ("todos are not recorded", "agent", "runtime.ledger.append(outcome.record)", "pass"),
    ("no compaction before an overflow", "agent", "await compact_if_full(runtime)", "pass"),
    (
        "a failed check is not sent back",
        "agent",
        "again = self._retries < RETRIES",
        "again = False",
    ),
    ("a Stop hook is ignored", "agent", 'and await self._hooks_agree(reply, "Stop")', ""),
    ("CLAUDE.md is not read", "agent", '"CLAUDE.md"', '"CLAUDE.txt"'),
    (
        "plan mode lets commands by",
        "gate",
        'if self.mode == "plan" and action.effect not in _RUNS_UNASKED["plan"]',
        'if self.mode == "plan" and action.effect == "write"',
    ),
    ("deny rules are ignored", "gate", "if rule := self.rules.denies(action)", "if rule := None"),
    ("protected paths do not ask", "gate", "if paths := protected(action)", "if paths := []"),
    (
        "a subagent may use any tool",
        "gate",
        "if self.tools is None or tool in self.tools",
        "if True",
    ),
    ("fewer tries of a request", "providers", "TRIES = 10", "TRIES = 2"),
    (
        "the step limit exits with 0",
        "../../flywheel_tui/modes",
        '{"done": 0, "cancelled": 130}',
        '{"done": 0, "step_limit": 0, "cancelled": 130}',
    ),
]
