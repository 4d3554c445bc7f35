"""Faults of the model's server."""

import json
import socket
import struct
from contextlib import suppress
from functools import partial

from tests.support.model_claude import aws_event
from tests.support.model_client import WIRES
from tests.support.model_server import call, fail, reply

STAGES = ("before headers", "in headers", "mid-event", "mid tool call", "before the end")
JUNK = (b"\xff\xfe", b"\0\0\0", b"\n\n", b'"}]', b"\r\n\r\n", b"\\ud800", b"\x1b[2J", b"[" * 5000)
MISFITS = (None, True, -1, 1e308, 10**30, "", "\0", [], [None], [[]], {}, {"a": []})


def cut(scene):
    _at_every_stage(scene, _cut)


def stalled(scene):
    _at_every_stage(scene, _stall, stall_seconds=0.4)


def garbled(scene):
    _at_every_stage(scene, _garble, exact=False)


def misshapen(scene):
    """Well-formed events in which one value is of the wrong kind."""
    _at_every_stage(scene, _misshape, STAGES[2:] * 2, exact=False)


def _at_every_stage(scene, harm, stages=STAGES, exact=True, **settings):
    """One write for each stage, whose first sending is harmed there. Seeds take wires in turn."""
    scene.configure(scene.pick(WIRES[scene.seed % len(WIRES)]), **settings)
    waiting = dict(enumerate(scene.rng.sample(stages, len(stages))))

    def step(body):
        number = len(scene.server.results())
        if number >= len(stages):
            return reply("Done.")
        stage = waiting.pop(number, None)
        write = call("write_file", path=f"w{number}", content=f"Written at step {number}.\n" * 4)
        sender = partial(_send, harm, stage, scene) if stage else None
        return reply("I will write the next file now.", [write], "Hmm.", sender=sender)

    scene.script([step] * 100)
    # Damage can make a reply that is valid but different, such as one that refuses.
    ended = scene.ask(codes=(0,) if exact else (0, 1))
    if not exact:
        # Only the server can tell that thinking was damaged, so it is refused once in each run.
        scene.unavoidable.add("Invalid `signature` in `thinking` block")
        scene.expect("signature" not in str(ended.result.get("error")), "stuck on spoiled thinking")
    else:
        written = [f"w{number}" for number in range(len(stages))]
        scene.expect(ended.result.get("files_changed") == written, "a write was lost")
        calls = ended.output.count('{"type":"tool_result"')
        scene.expect(calls == len(stages), f"{calls} calls ran, for {len(stages)} replies")


def _send(harm, stage, scene, connection, content_type, events, ending):
    head = (
        f"HTTP/1.1 200 OK\r\ncontent-type: {content_type}\r\nconnection: close\r\n"
        "transfer-encoding: chunked\r\n\r\n"
    )
    parts = [head.encode(), *events, *ending]
    calling = next(index for index, part in enumerate(parts) if b"write_file" in part)
    first, last = {
        "mid-event": (1, calling - 1),
        "mid tool call": (calling, len(events)),
        "before the end": (len(events) + 1, len(parts) - 1),
    }.get(stage, (0, 0))
    index = scene.rng.randint(first, last)
    offset = 0 if stage == "before headers" else scene.rng.randrange(1, len(parts[index]))
    harm(scene, connection, parts, index, offset)


def _framed(parts, whole=False):
    chunks = [b"%x\r\n%s\r\n" % (len(part), part) for part in parts[1:] if part]
    return b"".join([*parts[:1], *chunks, b"0\r\n\r\n" * whole])


def _cut(scene, connection, parts, index, offset):
    how = scene.rng.choice(("close", "reset", "end the body"))
    whole = how == "end the body" and index > 0
    connection.sendall(_framed([*parts[:index], parts[index][:offset]], whole))
    if how == "reset":
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        connection.close()


def _stall(scene, connection, parts, index, offset):
    """Until the client hangs up: silence, or a dribble of bytes that never make an event."""
    dribble = scene.rng.choice((b"", b"1\r\n \r\n" if index else b"x"))
    connection.sendall(_framed([*parts[:index], parts[index][:offset]]))
    connection.settimeout(0.05)
    while not scene.server.closing.is_set():
        with suppress(TimeoutError):
            if not connection.recv(1):
                return
        connection.sendall(dribble)


def _garble(scene, connection, parts, index, offset):
    junk = scene.rng.choice((*JUNK, scene.rng.randbytes(40)))
    kept = offset + scene.rng.choice((0, len(junk)))
    parts[index] = parts[index][:offset] + junk + parts[index][kept:]
    connection.sendall(_framed(parts, whole=True))


def _misshape(scene, connection, parts, index, offset):
    part = parts[index]
    if b":event-type" in part:
        body = 12 + int.from_bytes(part[4:8])
        name = part.index(b":event-type") + 14
        kind = part[name : name + part[name - 1]].decode()
        parts[index] = aws_event(kind, _spoiled(scene, json.loads(part[body:-4])))
    elif b"{" in part:
        start, end = part.index(b"{"), part.rindex(b"}") + 1
        spoiled = json.dumps(_spoiled(scene, json.loads(part[start:end])))
        parts[index] = part[:start] + spoiled.encode() + part[end:]
    connection.sendall(_framed(parts, whole=True))


def _spoiled(scene, event):
    def slots(value):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from slots(value[key]) if isinstance(value[key], dict | list) else ()

    if found := list(slots(event)):
        holder, key = scene.rng.choice(found)
        holder[key] = scene.rng.choice(MISFITS)
        scene.notes.append(f"{key}={holder[key]!r}")
    return event


def refusals(scene):
    """429s and 500s between the steps, and last one that passes or one that never does."""
    scene.configure(scene.pick(WIRES[scene.seed % len(WIRES)]))
    rng = scene.rng
    bodies = (None, b"", b"<h1>Busy</h1>", b"\xff\0", b"[" * 100_000, b"null", {"error": [{}]})
    waits = (0, 0, 0, "soon", -5, "9" * 400, "Thu, 01 Jan 1970 00:00:00 GMT", "1 Jan 99999 0:0 GMT")

    def refusal(wait):
        status = rng.choice((429, 429, 500, 502, 503, 529))
        return fail(status, body=rng.choice(bodies), retry_after=wait)

    steps = []
    for step in scene.work(2):
        steps += [refusal(rng.choice(waits)), *(refusal(0) for _ in range(rng.randrange(4))), step]
    ending = scene.pick("recovers", "never recovers", "asks for a year")
    steps += {
        "recovers": [refusal(0)],
        "never recovers": [refusal(0) for _ in range(10)],
        "asks for a year": [refusal(31_536_000)],
    }[ending]
    scene.script(steps)
    scene.ask(codes=(0,) if ending == "recovers" else (1,))


def endless_reply(scene):
    """A server that never stops sending text, thinking or a call's arguments."""
    what = scene.pick("text", "thinking", "arguments")
    piece = "word " * 20_000
    delta = {
        "text": {"content": piece},
        "thinking": {"reasoning_content": piece},
        "arguments": {"tool_calls": [{"index": 0, "function": {"arguments": piece}}]},
    }[what]
    event = b"data: %s\n\n" % json.dumps({"choices": [{"index": 0, "delta": delta}]}).encode()

    def flood(connection, content_type, events, ending):
        connection.sendall(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\n\r\n")
        for _ in range(10_000):
            connection.sendall(event)

    scene.script([*scene.work(1), reply(sender=flood)])
    ended = scene.ask("Go", "--output-format=json", codes=(1,))
    scene.expect("The reply went past" in ended.why, "the limit is not named")
