"""The Python server on loopback HTTP, behind the SDK's own authorization server if asked."""

import json
import secrets
import socket
import threading
import time
from contextlib import contextmanager

import uvicorn
from mcp.server.auth import provider
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.shared.auth import OAuthToken

from tests.mcp_client.python_server import build


class Authority:
    """Says yes to everyone. The SDK around it checks clients, redirects and PKCE."""

    def __init__(self):
        self.clients, self.codes, self.access, self.refresh = {}, {}, {}, {}
        self.asked, self.issued, self.refreshes = [], [], 0
        self.declines = False

    async def get_client(self, client_id):
        return self.clients.get(client_id)

    async def register_client(self, client):
        self.clients[client.client_id] = client

    async def authorize(self, client, params):
        self.asked.append(params)
        if self.declines:
            raise provider.AuthorizeError("access_denied")
        code = secrets.token_hex(20)
        given = params.model_dump(exclude={"state", "scopes"})
        self.codes[code] = provider.AuthorizationCode(
            code=code,
            scopes=params.scopes or [],
            expires_at=time.time() + 300,
            client_id=client.client_id,
            **given,
        )
        return provider.construct_redirect_uri(
            str(params.redirect_uri), code=code, state=params.state
        )

    async def load_authorization_code(self, client, code):
        return self.codes.pop(code, None)

    async def exchange_authorization_code(self, client, code):
        return self._issue(client, code.scopes)

    async def load_refresh_token(self, client, token):
        return self.refresh.pop(token, None)

    async def exchange_refresh_token(self, client, token, scopes):
        self.refreshes += 1
        return self._issue(client, scopes)

    async def load_access_token(self, token):
        return self.access.get(token)

    async def revoke_token(self, token):
        self.access.clear()
        self.refresh.clear()

    def _issue(self, client, scopes):
        access, refresh = secrets.token_hex(20), secrets.token_hex(20)
        about = {"client_id": client.client_id, "scopes": scopes}
        self.access[access] = provider.AccessToken(token=access, **about)
        self.refresh[refresh] = provider.RefreshToken(token=refresh, **about)
        self.issued += [access, refresh]
        return OAuthToken(
            access_token=access, refresh_token=refresh, expires_in=3600, scope=" ".join(scopes)
        )


class Web:
    def __init__(self, origin):
        self.origin, self.url = origin, f"{origin}/mcp"
        self.authority = Authority()
        self.seen = []
        """The headers of each request."""
        self.answer = None
        """A status and headers to give every request, in place of the server's."""
        self.app = None

    async def __call__(self, scope, receive, send):
        if scope["type"] == "http":
            self.seen.append({name.decode(): value.decode() for name, value in scope["headers"]})
            if self.answer:
                status, headers = self.answer
                pairs = [(name.encode(), value.encode()) for name, value in headers.items()]
                await send({"type": "http.response.start", "status": status, "headers": pairs})
                return await send({"type": "http.response.body"})
        return await self.app(scope, receive, send)

    @property
    def heard(self):
        return json.dumps(self.seen)


@contextmanager
def web_server(oauth=False, registers=True):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        web, options = Web(f"http://127.0.0.1:{listener.getsockname()[1]}"), {}
        if oauth:
            options["auth_server_provider"] = web.authority
            options["auth"] = AuthSettings(
                issuer_url=web.origin,
                resource_server_url=web.url,
                validate_token_resource=False,
                required_scopes=["read"],
                client_registration_options=ClientRegistrationOptions(
                    enabled=registers, valid_scopes=["read", "write"], default_scopes=["read"]
                ),
                revocation_options=RevocationOptions(enabled=True),
            )
        web.app = build(**options).streamable_http_app()
        config = uvicorn.Config(
            web, log_config=None, interface="asgi3", timeout_graceful_shutdown=1
        )
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield web
        finally:
            server.should_exit = True
            thread.join()
