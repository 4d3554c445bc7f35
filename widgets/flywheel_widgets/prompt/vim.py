"""Vim's normal and visual modes, as a function of the text and the cursor."""

import re

from msgspec import Struct

_MOST_REPEATS = 999
_COUNT = r"([1-9]\d{0,2})?"
_MOTION = r"[hjklwbeWBE0^$G]|gg|[fFtT]."
_COMMAND = re.compile(
    rf"{_COUNT}(?:([dcy]){_COUNT}(\2|[ia].|{_MOTION})|({_MOTION})|(r.|[xXDCYsSpPJ~uiaIAoOvV]))",
    re.S,
)
_UNFINISHED = re.compile(rf"{_COUNT}(?:[dcy]{_COUNT}[iagfFtT]?|[gfFtTr])?")
_IN_VISUAL = re.compile(rf"{_COUNT}(?:({_MOTION})|([ia].|[vVodxcsypP~]))", re.S)
_UNFINISHED_IN_VISUAL = re.compile(rf"{_COUNT}[iagfFtT]?")
_SHORT = {"x": "dl", "X": "dh", "D": "d$", "C": "c$", "s": "cl", "S": "cc", "Y": "yy"}
_WORD, _BIG_WORD = re.compile(r"\w+|[^\w\s]+"), re.compile(r"\S+")
_PAIRS = ("()", "[]", "{}", "<>")


class Edit(Struct, frozen=True):
    """What a command does: put `text` in place of `start` to `end`, and move to `cursor`."""

    cursor: int
    start: int = 0
    end: int = 0
    text: str = ""
    undo: bool = False
    mark: int | None = None
    """Where the selection starts, if there is one. It ends at the cursor."""


class Vim:
    """Collects the keys of one command at a time. No key sends the text or recalls a prompt."""

    def __init__(self) -> None:
        self.normal = False
        self.visual = ""
        """The key that began a selection: "v", or "V" for whole lines. Empty without one."""
        self._anchor = self._at = 0
        self._keys = ""
        self._register, self._whole_lines = "", False

    def reset(self, normal: bool = False) -> None:
        self.normal, self.visual, self._keys = normal, "", ""

    def cancel(self) -> bool:
        """Drop a command that is half typed, and end visual mode. False if there is neither."""
        begun, self._keys, self.visual = self._keys or self.visual, "", ""
        return bool(begun)

    def key(self, key: str, text: str, at: int) -> Edit | None:
        """Take one character, and return the edit if it completes a command."""
        keys, self._keys = self._keys + key, ""
        if self.visual:
            return self._visual_key(keys, text)
        if not (found := _COMMAND.fullmatch(keys)):
            self._keys = keys if _UNFINISHED.fullmatch(keys) else ""
            return None
        before, operator, after, target, motion, simple = found.groups()
        count = min(int(before or 1) * int(after or 1), _MOST_REPEATS)
        if simple in ("v", "V"):
            self.visual, self._anchor, self._at = simple, at, at
            return self._selection(text)
        if simple in _SHORT:
            operator, target = _SHORT[simple][0], _SHORT[simple][1]
        if operator:
            return self._operate(operator, target, count, bool(before or after), text, at)
        if motion:
            to = _move(motion, count, bool(before), text, at)
            return None if to is None else Edit(to)
        return self._simple(simple, count, text, at)

    def _operate(
        self, operator: str, target: str, count: int, counted: bool, text: str, at: int
    ) -> Edit | None:
        whole_lines = target in (operator, "j", "k", "G", "gg")
        if target[0] in "ia":
            span = _text_object(target, text, at)
        elif target == operator:
            span = at, _move("j", count - 1, False, text, at) or at
        elif operator == "c" and target in "wW" and text[at : at + 1].strip():
            ends = [word.end() for word in _words(target).finditer(text, at)][:count]
            span = at, ends[-1]
        elif (to := _move(target, count, counted, text, at)) is None:
            span = None
        elif target in "wW":
            span = at, to if count > 1 else min(to, _line_end(text, at))
        else:
            span = min(at, to), min(len(text), max(at, to) + (target[0] in "eEft"))
        if span is None:
            return None
        return self._cut(operator, span, whole_lines, text, at)

    def _cut(
        self, operator: str, span: tuple[int, int], whole_lines: bool, text: str, at: int
    ) -> Edit:
        """Delete, change or yank this span."""
        start, end = span
        if whole_lines:
            start, end = _line_start(text, start), _line_end(text, end)
        if end > start or whole_lines:
            self._register, self._whole_lines = text[start:end], whole_lines
        if operator == "y":
            return Edit(min(at, span[0]))
        self.normal = operator == "d"
        if whole_lines and operator == "d":
            if end == len(text) and start:
                return Edit(_line_start(text, start - 1), start - 1, end)
            end = min(end + 1, len(text))
        return Edit(start, start, end)

    def _visual_key(self, keys: str, text: str) -> Edit | None:
        if not (found := _IN_VISUAL.fullmatch(keys)):
            self._keys = keys if _UNFINISHED_IN_VISUAL.fullmatch(keys) else ""
            return None
        count, motion, command = found.groups()
        if motion:
            to = _move(motion, int(count or 1), bool(count), text, self._at)
            self._at = self._at if to is None else to
        elif command == "o":
            self._anchor, self._at = self._at, self._anchor
        elif command in ("v", "V"):
            self.visual = "" if command == self.visual else command
        elif command[0] not in "ia":
            return self._edit_selection(command, text)
        elif (span := _text_object(command, text, self._at)) and span[0] < span[1]:
            self._anchor, self._at = span[0], span[1] - 1
        return self._selection(text)

    def _selection(self, text: str) -> Edit:
        """What to highlight. Going forwards, the cursor itself covers the last character."""
        anchor, at = self._anchor, self._at
        if self.visual == "V":
            start, end = _line_start(text, min(anchor, at)), _line_end(text, max(anchor, at))
            return Edit(end, mark=start) if at >= anchor else Edit(start, mark=end)
        return Edit(at, mark=min(anchor + (at < anchor), len(text)) if self.visual else None)

    def _edit_selection(self, command: str, text: str) -> Edit:
        whole_lines, self.visual = self.visual == "V", ""
        start, last = sorted((self._anchor, self._at))
        end = min(last + 1, len(text))
        if whole_lines:
            start, end = _line_start(text, start), _line_end(text, last)
        if command == "~":
            return Edit(start, start, end, text[start:end].swapcase())
        if command in "pP":
            put = f"\n{self._register}\n" if self._whole_lines > whole_lines else self._register
            self._register, self._whole_lines = text[start:end], whole_lines
            return Edit(start if whole_lines else start + max(0, len(put) - 1), start, end, put)
        return self._cut(_SHORT.get(command, command)[0], (start, end), whole_lines, text, start)

    def _simple(self, command: str, count: int, text: str, at: int) -> Edit | None:
        start, end = _line_start(text, at), _line_end(text, at)
        after = min(at + 1, end)
        self.normal = command[0] not in "iaIAoO"
        match command[0]:
            case "i" | "a" | "I" | "A":
                return Edit({"i": at, "a": after, "I": _indented(text, at), "A": end}[command])
            case "o":
                return Edit(end + 1, end, end, "\n")
            case "O":
                return Edit(start, start, start, "\n")
            case "p" if self._whole_lines:
                return Edit(end + 1, end, end, f"\n{self._register}" * count)
            case "P" if self._whole_lines:
                return Edit(start, start, start, f"{self._register}\n" * count)
            case "p" | "P" if self._register:
                to, put = after if command == "p" else at, self._register * count
                return Edit(to + len(put) - 1, to, to, put)
            case "r" if at + count <= end:
                return Edit(at + count - 1, at, at + count, command[1] * count)
            case "~":
                stop = min(at + count, end)
                return Edit(stop, at, stop, text[at:stop].swapcase())
            case "J" if end < len(text):
                return Edit(end, end, _indented(text, end + 1), " ")
            case "u":
                return Edit(at, undo=True)
            case _:
                return None


def _words(motion: str) -> re.Pattern[str]:
    return _BIG_WORD if motion.isupper() else _WORD


def _line_start(text: str, at: int) -> int:
    return text.rfind("\n", 0, at) + 1


def _line_end(text: str, at: int) -> int:
    return end if (end := text.find("\n", at)) >= 0 else len(text)


def _indented(text: str, at: int) -> int:
    end = _line_end(text, at)
    return end - len(text[_line_start(text, at) : end].lstrip())


def _move(motion: str, count: int, counted: bool, text: str, at: int) -> int | None:
    """Return where a motion leads, or None if it fails."""
    start, end = _line_start(text, at), _line_end(text, at)
    match motion[0]:
        case "h" | "l":
            return max(start, at - count) if motion == "h" else min(end, at + count)
        case "0" | "^" | "$":
            return {"0": start, "^": _indented(text, at), "$": end}[motion]
        case "j" | "k" | "g" | "G":
            starts = [0, *(found.end() for found in re.finditer("\n", text))]
            row, last = starts.index(start), len(starts) - 1
            if motion in "jk":
                to = max(0, min(row + count if motion == "j" else row - count, last))
                column = min(starts[to] + at - start, _line_end(text, starts[to]))
                return None if to == row else column
            return _indented(
                text, starts[min(count - 1, last) if counted or motion == "gg" else last]
            )
        case "f" | "t":
            places = [n for n in range(at + 1, end) if text[n] == motion[1]]
            return places[count - 1] - (motion[0] == "t") if len(places) >= count else None
        case "F" | "T":
            places = [n for n in range(start, at) if text[n] == motion[1]]
            return places[-count] + (motion[0] == "T") if len(places) >= count else None
        case "b" | "B":
            earlier = [word.start() for word in _words(motion).finditer(text, 0, at)]
            return earlier[-count] if len(earlier) >= count else 0
        case _:
            words = _words(motion).finditer(text, at)
            places = [word.start() if motion in "wW" else word.end() - 1 for word in words]
            later = [place for place in places if place > at]
            return later[count - 1] if len(later) >= count else len(text)


def _text_object(name: str, text: str, at: int) -> tuple[int, int] | None:
    """Return the span of a word, a quotation or a pair of brackets around the cursor."""
    around, kind = name[0] == "a", name[1]
    start, end = _line_start(text, at), _line_end(text, at)
    if kind in "wW":
        for word in _words(kind).finditer(text, start, end):
            if word.start() <= at < word.end():
                spaces = end - word.end() - len(text[word.end() : end].lstrip())
                if around and not spaces:
                    return start + len(text[start : word.start()].rstrip()), word.end()
                return word.start(), word.end() + spaces * around
    elif kind in "\"'`":
        for quoted in re.compile(f"{kind}[^{kind}]*{kind}").finditer(text, start, end):
            if at < quoted.end():
                return quoted.start() + (not around), quoted.end() - (not around)
    elif pair := next((each for each in _PAIRS if kind in each), None):
        opened = []
        for bracket in re.finditer(f"[{re.escape(pair)}]", text):
            if bracket[0] == pair[0]:
                opened.append(bracket.start())
            elif opened and (first := opened.pop()) <= at < bracket.end():
                return first + (not around), bracket.end() - (not around)
    return None
