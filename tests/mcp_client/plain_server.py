"""A server on the handshake protocol, by hand, so that it starts at once and can misbehave.

Usage: plain_server.py [crash | hang | strict | endless | floods | sloppy | stalls | many=N]
"""

import base64
import json
import os
import signal
import subprocess
import sys
import time

MODE = sys.argv[1] if sys.argv[1:] else ""
PNG = base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(40)).decode()
PAGE = 3000 if MODE == "many=5000" else 25
NAMES = ["echo", "env", "answer", "wait", "cancelled", "die", "grow", "spawn", "ask", "files.read"]
if MODE.startswith("many="):
    NAMES = [f"list_widgets_{number}" for number in range(int(MODE[5:]))] + ["createInvoice"]
cancelled = []


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def text(value):
    return {"content": [{"type": "text", "text": value}]}


def tool(name):
    properties = {
        "text": {"type": "string", "description": "Any words."},
        "$top": {"type": "integer"},
    }
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}
    about = f"The {name} tool."
    return {"name": name, "description": about, "inputSchema": schema | {"properties": properties}}


def flood(how):
    """A result that is too deep, too long, of too many parts, or never ends."""
    while how == "endless":
        sys.stdout.write("x" * 100_000)
    if how == "deep":
        sys.setrecursionlimit(10_000)
        return text("Deep") | {"structuredContent": json.loads('{"a":' * 3000 + "1" + "}" * 3000)}
    if how == "long":
        return text("word " * 2_000_000)
    return {"content": text("x")["content"] * 20_000}


def call(name, arguments, meta):
    if MODE == "floods":
        return flood(arguments["text"])
    if name == "env":
        print("Using", os.environ.get("OWN_TOKEN"), "\x1b[2J", file=sys.stderr, flush=True)
        return text(json.dumps({**os.environ, "cwd": os.getcwd()}))
    if name == "answer":
        return json.loads(arguments["text"])
    if name == "wait":
        send(method="notifications/progress", params={**meta, "progress": 1, "total": 2})
        return None
    if name == "cancelled":
        return text(str(len(cancelled)))
    if name == "die":
        sys.exit("Error: out of widgets")
    if name == "grow":
        NAMES.append("grown")
        send(method="notifications/tools/list_changed")
    if name == "spawn":
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        child = subprocess.Popen(["sleep", "600"], start_new_session=True)
        return text(f"{os.getpid()} {child.pid}")
    if name == "ask":
        form = {"message": "Who?", "requestedSchema": json.loads(arguments["text"])}
        send(id="form", method="elicitation/create", params=form)
        return text(sys.stdin.readline())
    return text(json.dumps({name: arguments}))


def sloppy_page(cursor):
    """Pages with tools that break the protocol, an empty cursor, and a last one that fails."""
    either = {"anyOf": [{"properties": {"id": {"$ref": "#/$defs/id"}}}, {"required": ["url"]}]}
    deep = {"description": 'Brackets in a text: "]} \\'}
    for _ in range(120):
        deep = {"type": "object", "properties": {"in": deep}}
    odd = [
        {"name": "either", "inputSchema": either | {"$defs": {"id": {"type": "integer"}}}},
        {"name": "bare", "description": None, "outputSchema": 3},
        {"name": "deep", "inputSchema": deep},
        {"name": "broken", "inputSchema": "text"},
        7,
    ]
    if cursor is None:
        return {"tools": [tool("answer") | {"title": "Cut \ud83d"}, *odd], "nextCursor": ""}
    return {"tools": [tool("later")], "nextCursor": "last"} if cursor == "" else {"tools": None}


def answer(method, params):
    if MODE == "sloppy" and method.endswith("/list"):
        return sloppy_page(params.get("cursor")) if method == "tools/list" else {"prompts": 1}
    if MODE == "stalls" and (params.get("cursor") or method == "prompts/list"):
        return None
    if method == "initialize":
        can = {"tools": {"listChanged": True}, "prompts": {}, "resources": {}}
        about = {"serverInfo": {"name": "plain", "version": "1"}, "instructions": "Be brief."}
        return {"protocolVersion": "2025-06-18", "capabilities": can, **about}
    if method == "tools/list":
        start = int(params.get("cursor") or 0)
        more = MODE in ("endless", "stalls") or start + PAGE < len(NAMES)
        page = {"tools": [tool(name) for name in NAMES[start : start + PAGE]]}
        return page | ({"nextCursor": str(start + PAGE)} if more else {})
    if method == "tools/call":
        return call(params["name"], params.get("arguments") or {}, params.get("_meta"))
    if method == "prompts/list":
        arguments = [{"name": "file", "required": True}, {"name": "focus"}]
        return {"prompts": [{"name": "Review", "description": "Review it", "arguments": arguments}]}
    if method == "prompts/get":
        content = {"type": "text", "text": f"Review {json.dumps(params['arguments'])}"}
        return {"messages": [{"role": "user", "content": content}]}
    if method == "resources/list":
        return {"resources": [{"uri": "note://plan.md", "name": "The plan"}]}
    if method == "resources/read" and params["uri"] == "note://plan.md":
        return {"contents": [{"uri": params["uri"], "text": "Ship on Tuesday"}]}
    raise LookupError(method)


def main():
    if MODE == "crash":
        sys.exit("Error: no database\n    at main (server.js:1)")
    if MODE == "hang":
        time.sleep(600)
    print("A banner that is not JSON", flush=True)
    for line in sys.stdin:
        message = json.loads(line)
        if MODE == "strict" and message["method"] == "server/discover":
            sys.exit("expected initialize")
        if message["method"] == "notifications/cancelled":
            cancelled.append(message)
        if "id" in message:
            try:
                if (result := answer(message["method"], message.get("params") or {})) is not None:
                    send(id=message["id"], result=result)
            except LookupError:
                send(id=message["id"], error={"code": -32601, "message": "Not found"})
    if signal.getsignal(signal.SIGTERM) == signal.SIG_IGN:
        time.sleep(600)


if __name__ == "__main__":
    main()
