"""The scripted server's Ollama API."""

import json

from tests.support.model_script import OUTPUT_TOKENS, pieces, raw, require


def _line(data):
    return json.dumps(data, ensure_ascii=False).encode() + b"\n"


def download(*sizes):
    """The events of a pull that succeeds, for layers of these sizes."""
    events = [{"status": "pulling manifest"}]
    for layer, size in enumerate(sizes):
        head = {"status": f"pulling {layer:012}", "digest": f"sha256:{layer:064}", "total": size}
        events += [head, *({**head, "completed": size * n // 40} for n in range(1, 41))]
    ending = ("verifying sha256 digest", "writing manifest", "success")
    return events + [{"status": status} for status in ending]


def pull(server, model):
    """A failure comes inside a stream that began with status 200."""
    unknown = [
        {"status": "pulling manifest"},
        {"error": "pull model manifest: file does not exist"},
    ]
    events = server.registry.get(model, unknown)
    server.pulled.append(model)
    if events[-1] == {"status": "success"}:
        server.models.append(model)
    return raw(b"".join(map(_line, events)), Ollama.content_type)


class Ollama:
    path = r"/api/chat$"
    content_type = "application/x-ndjson"
    overflow = "the input length exceeds the context length"

    def error(self, status, message):
        return {"error": message}

    def stream_error(self):
        return _line({"error": "an error was encountered while running the model"})

    def results(self, body):
        return [message["content"] for message in body["messages"] if message["role"] == "tool"]

    def check(self, exchange):
        body = exchange.body
        require(body.get("model") and body.get("messages"), "model is required")
        # The real server would cut the prompt silently, which a test could not see.
        require(body["options"].get("num_ctx"), "num_ctx is not set")
        require(body.get("truncate") is False and body.get("shift") is False, "truncation is on")
        waiting = []
        for message in body["messages"]:
            require(isinstance(message["content"], str), "cannot unmarshal content into a string")
            if message["role"] == "tool":
                require(waiting and waiting.pop(0) == message["tool_name"], "a result has no call")
                continue
            require(not waiting, "a call has no result")
            for call in message.get("tool_calls", ()):
                require(
                    isinstance(call["function"]["arguments"], dict), "cannot unmarshal arguments"
                )
                waiting.append(call["function"]["name"])
        require(not waiting, "a call has no result")

    def render(self, reply, exchange):
        head = {"model": exchange.body["model"], "created_at": "2026-01-01T00:00:00Z"}

        def line(message, **fields):
            message = {"role": "assistant", "content": "", **message}
            return _line({**head, "message": message, "done": False, **fields})

        events = [line({"thinking": piece}) for piece in pieces(reply.thinking)]
        events += [line({"content": piece}) for piece in pieces(reply.text)]
        for call in reply.calls:
            function = {"name": call.name, "arguments": call.arguments}
            events.append(line({"tool_calls": [{"function": function}]}))
        usage = {"prompt_eval_count": exchange.input_tokens, "eval_count": OUTPUT_TOKENS}
        reason = "length" if reply.stop == "length" else "stop"
        return events, [line({}, done=True, done_reason=reason, **(usage if reply.usage else {}))]
