"""How the scripted server holds a reply to a JSON schema."""

import json
from dataclasses import replace

from tests.support.model_script import fail, require


def asked_schema(body):
    asked = body.get("response_format")
    require(not asked or asked["type"] == "json_schema", "response_format has an unknown type")
    require(not asked or asked["json_schema"]["name"], "json_schema needs a name")
    schema = asked["json_schema"]["schema"] if asked else body.get("format")
    require(not (schema and body.get("tools")), "Cannot use custom grammar constraints with tools.")
    require("$ref" not in json.dumps(schema), "Error resolving ref")
    return schema


def constrained(step, schema):
    """The step as JSON text. What the schema rules out, no real server could have sent."""
    import jsonschema

    said = [{"name": call.name, "arguments": call.arguments} for call in step.calls]
    (value,) = said or [{"answer": step.text}]
    if not jsonschema.Draft202012Validator(schema).is_valid(value):
        return fail(400, f"The script says what cannot be sampled: {value}")
    return replace(step, text=json.dumps(value), calls=())
