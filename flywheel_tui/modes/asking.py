"""Questions in words, answered by a line."""

from collections.abc import Sequence

from flywheel_core.model.questions import Answer, Asker, Choice, Question
from flywheel_core.model.text import one_line
from flywheel_tui.modes.lines import Lines
from flywheel_tui.modes.wording import diff_words, say

_MOST_LISTED = 30


def terminal_asker(lines: Lines | None = None) -> Asker:
    source = lines or Lines()

    async def ask(question: Question) -> Answer:
        source.drop_unfinished()
        if question.kind == "secret":
            with source.unseen():
                _put(question)
                say("Type it and press Enter. It is not shown. An empty line cancels.")
                return Answer(text=await source.get_unseen() or "")
        _put(question)
        if question.kind == "text":
            say("Type your answer. An empty line cancels.")
            return Answer(text=await source.get() or "")
        return await _choose(question, source)

    return ask


def _put(question: Question) -> None:
    say(f"{'Permission' if question.kind == 'permission' else 'Question'}: {question.title}")
    command = question.command.splitlines()
    labelled = [f"Command: {line}" for line in command]
    for text in (*labelled, question.body, *diff_words(question.diffs), question.why):
        if text:
            say(text)


async def _choose(question: Question, lines: Lines) -> Answer:
    choices: Sequence[Choice] = question.choices
    while True:
        _list(choices)
        line = await lines.get()
        if line is None or not line.strip():
            return Answer()
        if line.startswith("/"):
            lines.put_back(line)
            return Answer()
        word, _, note = line.strip().partition(" ")
        if picked := _named(choices, word.lower(), has_note=bool(note)):
            if picked.note and not note:
                say("Type it on one line.")
                note = await lines.get() or ""
            return Answer(picked.id, note.strip())
        wanted = line.strip().casefold()
        found = [c for c in question.choices if wanted in f"{c.label} {c.detail}".casefold()]
        if question.kind == "pick" and found:
            exact = [choice for choice in found if wanted in (choice.id, choice.label.casefold())]
            if len(exact or found) == 1:
                return Answer((exact or found)[0].id)
            choices = found
        elif question.kind == "pick" and (noted := [c for c in question.choices if c.note]):
            return Answer(noted[0].id, line.strip())
        elif not lines.typed and question.call is None and question.kind != "pick":
            # A script cannot foresee a question about trust or a plan: this is its next request.
            lines.put_back(line)
            return Answer()
        else:
            say("That is not one of the choices.")


def _list(choices: Sequence[Choice]) -> None:
    for position, choice in enumerate(choices[:_MOST_LISTED], 1):
        detail = f". {one_line(choice.detail, 160)}" if choice.detail else ""
        say(f"{choice.key or position}: {one_line(choice.label, 2000)}{detail}")
    if len(choices) > _MOST_LISTED:
        say(f"And {len(choices) - _MOST_LISTED} more. Type part of a name to search.")
    how = "letter" if choices[0].key else "number"
    if not choices[0].key and any(choice.note for choice in choices):
        how += ", or in your own words"
    say(f"Answer with a {how}. An empty line means no.")


def _named(choices: Sequence[Choice], word: str, has_note: bool) -> Choice | None:
    for position, choice in enumerate(choices, 1):
        if word in (choice.key or str(position), choice.id) and (choice.note or not has_note):
            return choice
    return None
