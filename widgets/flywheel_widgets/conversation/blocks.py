"""The things that a conversation is made of."""

from collections.abc import Sequence

from flywheel_core.model import entries as e
from flywheel_core.model.checked import Checked
from flywheel_core.model.delegated import Delegated
from flywheel_core.model.describe import describe_changes
from flywheel_core.model.text import count, one_line
from flywheel_widgets.conversation.markdown import Stream, markdown
from flywheel_widgets.lines.block import Block
from flywheel_widgets.lines.line import Line, Part, plain, split
from flywheel_widgets.lines.output import BAR, Output, output_line, output_lines, with_output

LIVE_LINES = 6
MESSAGE_LINES = 20
"""A longer message, most likely a paste, is folded to this."""

_INDENT: Sequence[Part] = (("  ", ""),)
_VERBS = {
    "read_file": "Read",
    "write_file": "Write",
    "edit_file": "Edit",
    "list_dir": "List",
    "glob": "Find",
    "grep": "Search",
    "run": "Run",
    "run_background": "Start",
    "processes": "Jobs",
    "todo": "Todos",
    "ask_user": "Ask",
    "outline": "Outline",
    "skill": "Skill",
    "remember": "Remember",
    "task": "Delegate",
    "tasks": "Delegate",
    "web_fetch": "Fetch",
    "web_search": "Search the web",
    "mcp_search": "Find a tool",
}


class Spoken(Block):
    """A block that stands apart from the one before it."""

    gap = True

    def __init__(self, text: str) -> None:
        self.text = text

    @property
    def source(self) -> str:
        return self.text


class Request(Spoken):
    def __init__(self, said: e.UserSaid) -> None:
        super().__init__(said.text)
        self._said = said
        self.foldable = said.text.count("\n") > MESSAGE_LINES

    def build(self) -> list[Line]:
        texts = split(self.text)
        kept = texts[:MESSAGE_LINES] if self.foldable and not self.opened else texts
        lines = [
            Line((text, ""), prefix=_INDENT if number else [("❯ ", "heading")], fill="user")
            for number, text in enumerate(kept)
        ]
        notes = [f"attached {attachment.name}" for attachment in self._said.attachments]
        if len(kept) < len(texts):
            notes.insert(0, f"▸ {count(len(texts) - len(kept), 'more line')}")
        if self._said.queued:
            notes.append("sent during the turn")
        return lines + [Line((note, "muted"), prefix=_INDENT, fill="user") for note in notes]


class Reply(Spoken):
    def __init__(self) -> None:
        super().__init__("")
        self._stream: Stream | None = Stream()
        self._finished = False
        self._label = ""

    def finish(self, text: str, label: str) -> None:
        """What was rendered as it arrived is kept, unless the record says otherwise."""
        if text.strip() != self.text.strip():
            self._stream = None
        self.text, self._label, self._finished = text, label, True
        self.forget()

    def add(self, text: str) -> None:
        assert self._stream is not None
        self.text += text
        self._stream.add(text)
        self.forget()

    def build(self) -> list[Line]:
        if self._stream is None:
            lines = markdown(self.text)
        elif self._finished:
            lines, self._stream = self._stream.finish(), None
        else:
            lines = self._stream.lines()
        # Text that Markdown would draw as nothing is still something that the model said.
        lines = lines or plain(self.text)
        return [*lines, Line((self._label, "muted italic"))] if self._label else lines


class Fold(Spoken):
    """A title that opens to more: a compaction's summary, a note to the model."""

    foldable = True

    def __init__(self, title: str, text: str) -> None:
        super().__init__(text)
        self.title = title

    def build(self) -> list[Line]:
        title = Line((self.title, "muted italic"), prefix=[(f"{self.arrow} ", "muted")])
        return [title, *(plain(self.text.strip(), "muted", BAR) if self.opened else ())]


class Thought(Fold):
    def __init__(self, text: str = "") -> None:
        super().__init__("Thought", text)
        self._live = not text

    def add(self, text: str) -> None:
        self.text += text
        self.forget()

    def build(self) -> list[Line]:
        if not self._live:
            self.title = f"Thought, {count(len(self.text.split()), 'word')}"
            return super().build()
        self.title = "Thinking…"
        if self.opened:
            return super().build()
        latest = " ".join(self.text[-400:].strip().rpartition("\n")[2].split()[-12:])
        title, words = (self.title, "muted italic"), (f" {latest}", "faint italic")
        return [Line(title, words, prefix=[("▸ ", "muted")], clip=True)]


class Remark(Spoken):
    """Flywheel's own words. The sign says as much as the colour."""

    def __init__(self, text: str, sign: str = "·", roles: str = "muted") -> None:
        super().__init__(text)
        self._sign = sign
        self._roles = roles

    def build(self) -> list[Line]:
        sign = [(f"{self._sign} ", self._roles)]
        return [
            Line((text, self._roles), prefix=_INDENT if number else sign)
            for number, text in enumerate(split(self.text.rstrip()))
        ]


class Call(Block):
    """A tool call, from when it is made until it has its result."""

    foldable = True

    def __init__(self, called: e.Called) -> None:
        self._called = called
        self._refusal = ""
        self._notes: list[Part] = []
        self._output: Output | None = None
        self._result: e.Returned | None = None

    @property
    def source(self) -> str:
        body = self._result.text if self._result else "\n".join(self._live())
        notes = [text for text, _ in self._notes]
        return "\n".join(filter(None, [self._subject, self._refusal, *notes, body]))

    @property
    def _subject(self) -> str:
        command = self._called.arguments.get("cmd")
        return command if isinstance(command, str) else self._called.summary

    def decide(self, decided: e.Decided) -> None:
        if decided.verdict.allowed:
            return
        if decided.action.command is not None and decided.action.effect == "write":
            self._note(f"Its changes were dropped: {decided.verdict.reason}", "warning")
        else:
            self._refusal = " ".join(decided.verdict.reason.split())
            self.forget()

    def change(self, changed: e.Changed) -> None:
        if changed.cause == "command":
            self._note(f"Changed {describe_changes(changed.changes)}", "accent")

    def delegate(self, run: Delegated) -> None:
        if run.state != "started":
            sound = run.state == "done" and run.chain_ok
            words = f"{run.line}. /agents {run.number} opens its ledger."
            self._note(words, "muted" if sound else "warning")

    def _note(self, text: str, roles: str) -> None:
        self._notes.append((" ".join(text.split()), roles))
        self.forget()

    def add(self, text: str) -> None:
        if self._output is None:
            self._output = Output()
        self._output.add(text)
        self.forget()

    def finish(self, result: e.Returned) -> None:
        self._result, self._output = result, None
        self.forget()

    def _live(self) -> list[str]:
        if self._output is None:
            return []
        return self._output.tail() if self.opened else self._output.tail(LIVE_LINES)

    def _state(self) -> tuple[str, str, str]:
        result = self._result
        if self._refusal:
            return "⊘", "warning", "refused"
        if result is None:
            return "○", "primary", "…"
        brief = result.brief + (", unsandboxed" if result.sandbox == "none" else "")
        if result.is_error or result.exit_code:
            return "✗", "bad", one_line(brief or result.text or "failed", 200)
        return "✓", "good", one_line(brief)

    def build(self) -> Sequence[Line]:
        sign, roles, brief = self._state()
        name, summary = self._called.name, self._called.summary
        title = Line(
            (_VERBS.get(name, name), "bold"),
            (f" {summary}" if summary else "", ""),
            prefix=[(f"{sign} ", roles)],
            suffix=[
                (f"  {brief}" if brief else "", roles if sign in "✗⊘" else "muted"),
                (f" {self.arrow}" if self._result else "", "faint"),
            ],
            clip=True,
        )
        notes = [(self._refusal, "warning")] if self._refusal else []
        lines = [title, *(Line(note, prefix=[("  └ ", "rule")]) for note in notes + self._notes)]
        if not self.opened:
            return lines + [output_line(text, clip=True) for text in self._live()]
        if self._subject != summary or len(summary) > 40:
            lines += [output_line(text, "") for text in split(self._subject)]
        if self._result is None:
            return with_output(lines, self._live())
        return with_output(lines, output_lines(self._result.text.rstrip() or "(nothing)"))


class Check(Block):
    """A run of one of the project's checks. A failure that counts starts open."""

    foldable = True

    def __init__(self, command: str) -> None:
        self._command = command
        self._output = Output()
        self._checked: Checked | None = None

    @property
    def source(self) -> str:
        checked = self._checked
        return "\n".join([self._command, *([checked.outcome, checked.output] if checked else [])])

    def add(self, text: str) -> None:
        self._output.add(text)
        self.forget()

    def finish(self, checked: Checked) -> None:
        self._checked, self._output = checked, Output()
        self.fold(checked.red)

    def build(self) -> Sequence[Line]:
        checked = self._checked
        title = (("Check", "bold"), (f" {one_line(self._command, 400)}", ""))
        if checked is None:
            live = self._output.tail() if self.opened else self._output.tail(LIVE_LINES)
            hint = [("  … Esc skips", "muted")]
            return with_output(
                [Line(*title, prefix=[("○ ", "primary")], suffix=hint, clip=True)], live
            )
        if checked.verdict == "not_run":
            sign, roles = "⊘ ", "muted"
        elif checked.red:
            sign, roles = "✗ ", "bad"
        elif checked.verdict == "failed" or checked.remarks:
            sign, roles = "▲ ", "warning"
        else:
            sign, roles = "✓ ", "good"
        # It wraps, because the end of an outcome is what qualifies it.
        lasted = f" {checked.seconds:.1f} s" if checked.seconds else ""
        outcome = (f"  {checked.outcome}", roles), (f"{lasted} {self.arrow}", "muted")
        texts = output_lines(checked.output.rstrip() or "(nothing)") if self.opened else []
        return with_output([Line(*title, *outcome, prefix=[(sign, roles)])], texts)


class OwnCommand(Block):
    """The user's `!command`. Its output is what they asked for, so it starts open."""

    gap = foldable = opened = True

    def __init__(self, ran: e.UserRan | None = None) -> None:
        self._ran = ran
        self._output = Output()

    @property
    def source(self) -> str:
        return f"{self._ran.command}\n{self._ran.output}" if self._ran else ""

    def add(self, text: str) -> None:
        self._output.add(text)
        self.forget()

    def build(self) -> list[Line]:
        sign, ran = [("! ", "heading")], self._ran
        if ran is None:
            live = [output_line(text, "") for text in self._output.tail(3 * LIVE_LINES)]
            return [Line(("running…", "muted"), prefix=sign, fill="user"), *live]
        lines = [Line((text, ""), prefix=sign, fill="user") for text in split(ran.command)]
        if ran.output.strip():
            texts = output_lines(ran.output.rstrip())
            folded = [output_line(f"▸ {count(len(texts), 'line')}")]
            lines += [output_line(text, "") for text in texts] if self.opened else folded
        if ran.exit_code != 0:
            ending = "stopped" if ran.exit_code is None else f"exit {ran.exit_code}"
            lines.append(Line((ending, "bad"), prefix=[("  ✗ ", "bad")]))
        return lines
