import json
import random
import re

import pytest
from jsonschema import Draft202012Validator

from flywheel_core.mcp.names import portable_names, server_label
from flywheel_core.mcp.offer import OfferedPrompt, PromptArgument
from flywheel_core.mcp.prompts import prompt_arguments
from flywheel_core.mcp.schemas import acceptable_schema
from flywheel_core.model.errors import ConfigError


def accepted(schema):
    return acceptable_schema(schema, str)[0]


def test_names_are_portable_distinct_and_lead_back():
    chance = random.Random(1)

    def name():
        return "".join(chance.choices("a_.-/ 名", k=chance.choice([0, 1, 2, 3, 70])))

    for _ in range(300):
        label, names = server_label(name()), {name() for _ in range(20)}
        portable = portable_names(names, f"mcp__{label}__")
        assert set(portable.values()) == names
        for short in portable:
            assert re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", short)
            assert short.split("__")[1] == label


def test_a_name_that_needs_no_change_keeps_it_beside_a_look_alike():
    portable = portable_names(["a.b", "a_b", "c.d"], "mcp__s__")
    assert (portable["mcp__s__a_b"], portable["mcp__s__c_d"]) == ("a_b", "c.d")


def test_references_and_alternatives_are_written_out():
    node = {
        "type": "object",
        "properties": {"kids": {"type": "array", "items": {"$ref": "#/$defs/n"}}},
    }
    schema = {
        "$defs": {"n": node},
        "allOf": [{"properties": {"tree": {"$ref": "#/$defs/n"}}, "required": ["tree", "gone"]}],
        "oneOf": [
            {"properties": {"$id": {"type": "string", "pattern": "^\\p{L}"}}, "required": ["$id"]}
        ],
        "properties": {
            "tags": {"type": "array", "required": True},
            "far": {"$ref": "https://a.test"},
        },
    }
    kids = {"type": "array", "items": {"type": "object"}}
    properties = {
        "_id": {"type": "string", "description": "(pattern: ^\\p{L})"},
        "tree": {"type": "object", "properties": {"kids": kids}},
        "tags": {"type": "array", "items": {}},
        "far": {},
    }
    expected = {"type": "object", "properties": properties, "required": ["tree"]}
    assert acceptable_schema(schema, str) == (expected, {"_id": "$id"})
    assert accepted({}) == {"type": "object", "properties": {}}


def test_references_that_multiply_stay_small():
    levels = {
        str(level): {"properties": {key: {"$ref": f"#/$defs/{level + 1}"} for key in "abcdefgh"}}
        for level in range(40)
    }
    assert len(json.dumps(accepted({"$ref": "#/$defs/0", "$defs": levels}))) < 40_000


def test_any_schema_comes_out_valid():
    chance = random.Random(2)
    keys = "type properties items required anyOf oneOf allOf enum const default $ref minimum"
    keys += " maxItems exclusiveMinimum additionalProperties description a b"
    leaves = [
        None,
        True,
        -1.5,
        10**30,
        float("nan"),
        "array",
        "any",
        "#",
        "#/properties/a",
        [],
        "a",
    ]

    def value(depth):
        if (roll := chance.random()) < 0.35 or not depth:
            return chance.choice(leaves)
        return [value(depth - 1) for _ in range(2)] if roll < 0.55 else schema(depth - 1)

    def schema(depth):
        return {key: value(depth) for key in chance.sample(keys.split(), 4)}

    for _ in range(150):
        result = accepted({**schema(3), "properties": {"a": schema(3)}})
        Draft202012Validator.check_schema(result)
        json.dumps(result, allow_nan=False)
        assert result.keys() <= {"type", "properties", "required"}


PROMPT = OfferedPrompt("p", "p", "", (PromptArgument("file", True), PromptArgument("focus", False)))


@pytest.mark.parametrize(
    ("typed", "given"),
    [
        ("a.py", {"file": "a.py"}),
        ("src\\a.py what's x=1 for", {"file": "src\\a.py", "focus": "what's x=1 for"}),
        ('focus="two words" "a b.py"', {"file": "a b.py", "focus": "two words"}),
    ],
)
def test_a_prompts_arguments(typed, given):
    assert prompt_arguments(PROMPT, typed) == given


def test_a_missing_argument_shows_the_usage():
    with pytest.raises(ConfigError, match=r"Use: /p FILE \[FOCUS\]"):
        prompt_arguments(PROMPT, "focus=speed")
