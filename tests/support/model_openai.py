"""The scripted server's Chat Completions."""

from tests.support.model_script import (
    CACHED_TOKENS,
    OUTPUT_TOKENS,
    REASONING_TOKENS,
    argument_text,
    pieces,
    require,
    require_json_object,
    require_tool_name,
    sse,
)


class Chat:
    path = r"/chat/completions$"
    content_type = "text/event-stream"
    overflow = "This model's maximum context length is {window} tokens. You sent {tokens} tokens."

    def error(self, status, message):
        kind = "server_error" if status >= 500 else "invalid_request_error"
        return {"error": {"message": message, "type": kind, "param": None, "code": None}}

    def stream_error(self):
        return sse(self.error(500, "The server had an error while processing your request."))

    def results(self, body):
        return [message["content"] for message in body["messages"] if message["role"] == "tool"]

    def check(self, exchange):
        body = exchange.body
        require(body.get("model") and body.get("messages"), "model and messages are required")
        require(body.get("tools") != [], "[] is too short - 'tools'")
        for tool in body.get("tools", ()):
            require_tool_name(tool["function"]["name"])
        waiting, seen = set(), set()
        for message in body["messages"]:
            if message["role"] == "tool":
                require(message["tool_call_id"] in waiting, "a tool message must answer a call")
                require(isinstance(message["content"], str), "a tool message holds only text")
                waiting.remove(message["tool_call_id"])
                continue
            require(not waiting, f"tool_call_ids did not have response messages: {waiting}")
            require(message.get("content") or message.get("tool_calls"), "content is empty")
            require(message.get("tool_calls") != [], "[] is too short - 'tool_calls'")
            if message["role"] == "assistant" and "deepseek" in body["model"] and "tools" in body:
                require("reasoning_content" in message, "reasoning_content must be passed back")
            for call in message.get("tool_calls", ()):
                require(0 < len(call["id"]) <= 40, "a call's id has 1 to 40 characters")
                require(call["id"] not in seen, "duplicate tool call id")
                require_tool_name(call["function"]["name"])
                require_json_object(call["function"]["arguments"])
                waiting.add(call["id"])
                seen.add(call["id"])
        require(not waiting, f"tool_call_ids did not have response messages: {waiting}")

    def render(self, reply, exchange):
        """The events that carry the reply, and those that end it."""
        head = {
            "id": f"chatcmpl-{exchange.number}",
            "object": "chat.completion.chunk",
            "created": 1,
            "model": exchange.body["model"],
        }

        def chunk(finish=None, **delta):
            return sse({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]})

        events = [chunk(role="assistant", content="")]
        events += [chunk(reasoning_content=piece) for piece in pieces(reply.thinking)]
        events += [chunk(content=piece) for piece in pieces(reply.text)]
        for index, call in enumerate(reply.calls):
            function = {"name": call.name, "arguments": ""}
            opening = {"id": exchange.call_id(index), "type": "function", "function": function}
            events.append(chunk(tool_calls=[{"index": index, **opening}]))
            events += [
                chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}])
                for piece in pieces(argument_text(call), 48)
            ]
        stops = {"end": "tool_calls" if reply.calls else "stop", "refusal": "content_filter"}
        ending = [chunk(stops.get(reply.stop, reply.stop))]
        if reply.usage and exchange.body.get("stream_options", {}).get("include_usage"):
            usage = {
                "prompt_tokens": exchange.input_tokens,
                "completion_tokens": OUTPUT_TOKENS,
                "total_tokens": exchange.input_tokens + OUTPUT_TOKENS,
                "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS},
                "completion_tokens_details": {"reasoning_tokens": REASONING_TOKENS},
            }
            ending.append(sse({**head, "choices": [], "usage": usage}))
        return events, [*ending, b"data: [DONE]\n\n"]
