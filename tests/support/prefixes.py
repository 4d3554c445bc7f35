"""How much of a request the next one repeats, as a provider's prompt cache would see it."""

import json

_PREAMBLE = ("model", "tools", "toolConfig", "system", "systemInstruction", "instructions")
_HISTORY = ("messages", "input", "contents")
_PIECES = ("content", "parts")


def prompt_text(body):
    """What the model is given, in the order in which it reads it, keys in the order sent."""
    history = next(body[key] for key in _HISTORY if key in body)
    lines = [body.get(key) for key in _PREAMBLE]
    for message in history:
        # Some wires merge neighbours of one role, so a last message may gain pieces.
        lines.append({key: value for key, value in message.items() if key not in _PIECES})
        for content in filter(None, map(message.get, _PIECES)):
            lines += [{"type": "text", "text": content}] if isinstance(content, str) else content
    return "".join(json.dumps(_unmarked(line)) + "\n" for line in lines if not _is_mark(line))


def shared_fraction(earlier, later):
    """The share of the earlier request's prompt with which the later one begins."""
    text = prompt_text(earlier)
    pairs = enumerate(zip(text, prompt_text(later) + "\0", strict=False))
    return next((at for at, (one, other) in pairs if one != other), len(text)) / len(text)


def _is_mark(value):
    return isinstance(value, dict) and "cachePoint" in value


def _unmarked(value):
    """A mark of where to cache moves along with each request, and is no part of the prompt."""
    if isinstance(value, list):
        return [_unmarked(item) for item in value if not _is_mark(item)]
    if isinstance(value, dict):
        return {key: _unmarked(item) for key, item in value.items() if key != "cache_control"}
    return value
