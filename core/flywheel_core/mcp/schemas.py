"""Making a server's input schema one that every model provider accepts.

One schema that a provider rejects would fail every request. The result may allow more than the
original, since the server checks the arguments anyway.
"""

from collections.abc import Callable
from typing import Any
from urllib.parse import unquote

from flywheel_core.mcp.names import portable_names
from flywheel_core.model.messages import Json

LARGEST, DEEPEST, LONGEST_TEXT = 32_000, 20, 2000
"""Past about LARGEST characters, the rest of a schema allows anything."""
_NODE = 32
_MOST_CHOICES = 500
_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems")


def acceptable_schema(schema: Json, clean: Callable[[str], str]) -> tuple[Json, dict[str, str]]:
    """The schema, and the original of each argument name that had to change."""
    whole = _Rewriter(schema, clean).node(schema, ())
    properties = whole.get("properties", {})
    # Providers refuse alternatives at the top, so offer the arguments of all of them.
    for option in whole.get("anyOf", ()):
        properties = option.get("properties", {}) | properties
    own_names = portable_names(properties)
    plain = {
        "type": "object",
        "properties": {new: properties[old] for new, old in own_names.items()},
    }
    wanted = whole.get("required", ())
    if required := [new for new, old in own_names.items() if old in wanted]:
        plain["required"] = required
    return plain, {new: old for new, old in own_names.items() if new != old}


class _Rewriter:
    def __init__(self, root: Json, clean: Callable[[str], str]) -> None:
        self._root, self._clean = root, clean
        self._left = LARGEST

    def node(self, schema: Any, within: tuple[int, ...]) -> Json:
        """References are written out. One that leads back into itself ends there."""
        self._left -= _NODE
        if not isinstance(schema, dict) or self._left < 0:
            return {}
        plain = self._own(schema)
        self._left -= len(str(plain))
        if id(schema) in within or len(within) >= DEEPEST:
            return _complete(plain)
        within = (*within, id(schema))
        if properties := _of(schema, "properties", dict):
            plain["properties"] = {
                k: self.node(v, within) for k, v in self._some(properties.items())
            }
        if items := schema.get("items"):
            plain["items"] = self.node(items, within)
        if extra := _of(schema, "additionalProperties", dict):
            plain["additionalProperties"] = self.node(extra, within)
        if options := _of(schema, "anyOf", list) or _of(schema, "oneOf", list):
            plain["anyOf"] = [self.node(option, within) for option in self._some(options)] or [{}]
        required = [name for name in _of(schema, "required", list) if isinstance(name, str)]
        for part in self._some([*self._referred(schema), *_of(schema, "allOf", list)]):
            base = self.node(part, within)
            merged = base.get("properties", {}) | plain.get("properties", {})
            required += base.get("required", ())
            plain = base | plain | ({"properties": merged} if merged else {})
        if known := [
            name for name in dict.fromkeys(required) if name in plain.get("properties", ())
        ]:
            plain["required"] = known
        return _complete(plain)

    def _some(self, parts: Any) -> list[Any]:
        return list(parts)[: max(self._left // _NODE, 0)]

    def _own(self, schema: Json) -> Json:
        """The keywords that hold no further schema."""
        plain: Json = {}
        given = schema.get("type")
        kinds = [kind for kind in _TYPES if kind in (given if isinstance(given, list) else [given])]
        if kinds:
            plain["type"] = kinds if len(kinds) > 1 else kinds[0]
        # Providers differ in the patterns and formats that they can read, and models read any.
        hints = [
            f"({key}: {schema[key]})" for key in ("format", "pattern") if _of(schema, key, str)
        ]
        if words := " ".join([_of(schema, "description", str), *hints]).strip():
            plain["description"] = self._clean(words)[:LONGEST_TEXT]
        choices = [schema["const"]] if "const" in schema else _of(schema, "enum", list)
        if 0 < len(choices) <= _MOST_CHOICES and all(map(self._is_plain, choices)):
            plain["enum"] = choices
        if schema.get("default") is not None and self._is_plain(schema["default"]):
            plain["default"] = schema["default"]
        for key in (*_BOUNDS, *_COUNTS):
            bound: Any = schema.get(key)
            if type(bound) in (int, float) and abs(bound) < 1e15:
                plain[key] = bound if key in _BOUNDS else max(0, int(bound))
        return plain

    def _is_plain(self, value: object) -> bool:
        if isinstance(value, str):
            return len(value) <= LONGEST_TEXT and self._clean(value) == value
        return value is None or (isinstance(value, int | float) and abs(value) < 1e15)

    def _referred(self, schema: Json) -> list[Any]:
        """Only within this schema: an address in a reference is never fetched."""
        first, *steps = _of(schema, "$ref", str).split("/")
        target: Any = self._root if first == "#" else None
        for step in steps:
            if isinstance(target, list):
                target = {str(index): item for index, item in enumerate(target)}
            key = unquote(step).replace("~1", "/").replace("~0", "~")
            target = target.get(key) if isinstance(target, dict) else None
        return [target] if target else []


def _of(schema: Json, key: str, kind: type) -> Any:
    """The value if it has the right type, and else an empty one."""
    return value if isinstance(value := schema.get(key), kind) else kind()


def _complete(plain: Json) -> Json:
    if "array" in plain.get("type", ()):
        plain.setdefault("items", {})
    return plain
