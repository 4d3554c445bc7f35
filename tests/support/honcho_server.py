"""The part of Honcho's v3 API that Flywheel uses, on loopback."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

WHEN = {"created_at": "2026-01-01T00:00:00Z"}


class HonchoServer(ThreadingHTTPServer):
    def __init__(self, key=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.key = key
        self.made = set()
        self.messages = {}
        self.requests = []
        self.representation = ""
        self.garbage = None
        self.answering = threading.Event()
        self.answering.set()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """A client that gave up waiting is not news."""

    def answer(self, path, query, body):
        place, _, last = path.rpartition("/")
        owner = {"workspace_id": [*path.split("/"), ""][3]}
        if last in ("workspaces", "peers", "sessions"):
            if place != "/v3" and place not in self.made:
                return 404, {}
            if not re.fullmatch(r"[A-Za-z0-9_-]+", body["id"]):
                return 422, {}
            self.made.add(f"{path}/{body['id']}")
            return 201, {"id": body["id"], "is_active": True, **owner, **WHEN}
        if last == "representation" and place in self.made:
            return 200, {"representation": self.representation}
        if last == "messages" and place in self.made:
            if any(not {"peer_id", "content"} <= set(m) for m in body["messages"]):
                return 422, {}
            extra = {"id": "m", "session_id": place.split("/")[-1], "token_count": 1}
            added = [message | extra | owner | WHEN for message in body["messages"]]
            self.messages.setdefault(path, []).extend(added)
            return 201, added
        if last == "list" and place.removesuffix("/messages") in self.made:
            size, items = int(query.get("size", [50])[0]), self.messages.get(place, [])
            if size > 100:
                return 422, {}
            items = items[:: -1 if query.get("reverse") == ["true"] else 1]
            return 200, {"items": items[:size], "total": len(items), "page": 1, "size": size}
        return 404, {}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server, url = self.server, urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"] or 0)) or "{}")
        server.requests.append((url.path, body))
        server.answering.wait()
        if server.key and self.headers["Authorization"] != f"Bearer {server.key}":
            status, reply = 401, {"detail": "Invalid JWT"}
        else:
            status, reply = server.answer(url.path, parse_qs(url.query), body)
        data = server.garbage or json.dumps(reply).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass
