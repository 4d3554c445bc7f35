"""Signing in to a server, and keeping its tokens.

Each address has its own encrypted store, whose key is in the keyring or the vault. So a token
goes only to the address that it was issued for, whatever a file later calls that server.
"""

import asyncio
import hashlib
import secrets
import shutil
from functools import partial
from urllib.parse import urlsplit

from mcp.client import oauth
from msgspec import Struct

from flywheel_core.config.home import private_dir, updating
from flywheel_core.config.keys import Keys
from flywheel_core.config.masking import Masker
from flywheel_core.config.stored import read_stored, write_stored
from flywheel_core.mcp.definition import Address
from flywheel_core.mcp.host import Host
from flywheel_core.mcp.transports import Network


class _Issuer(Struct, frozen=True):
    """The authorization server that a given client id was first used with, and is kept to."""

    url: str


class _Tokens(oauth.FileOAuthStore):
    """Teaches the masker each token that passes."""

    masker: Masker

    async def get(self, key: oauth.StoreKey) -> str | None:
        return self._taught(key, await super().get(key))

    async def compare_and_set(
        self, key: oauth.StoreKey, expected: str | None, value: str | None, ttl: int | None
    ) -> bool:
        return await super().compare_and_set(key, expected, self._taught(key, value), ttl)

    def _taught(self, key: oauth.StoreKey, value: str | None) -> str | None:
        stored = value and key.kind == "tokens" and oauth.StoredTokens.model_validate_json(value)
        if stored and stored.tokens:
            self.masker.learn(stored.tokens.access_token)
            self.masker.learn(stored.tokens.refresh_token or "")
        return value


class SignIn:
    def __init__(self, address: Address, host: Host, network: Network) -> None:
        self._address, self._host, self._network = address, host, network
        digest = hashlib.sha256(address.url.encode()).hexdigest()[:16]
        self._key_name = f"mcp-{urlsplit(address.url).hostname}-{digest}"
        self._folder = host.home / "mcp" / digest
        self._keys = Keys(host.home, host.env)

    async def auth(self) -> oauth.UserAuth:
        """Sends and refreshes the tokens. Without any, it reports that the server wants some."""
        store = await asyncio.to_thread(self._store, self._host.open_url is not None)
        given, client = self._address.oauth, None
        if given.client_id and (issuer := await self._issuer(store)):
            secret = given.client_secret or None
            client = oauth.RegisteredClient(
                issuer=issuer, client_id=given.client_id, client_secret=secret
            )
        return self._auth(store, client)

    async def forget(self) -> bool | None:
        """Delete the tokens. Returns whether the server revoked them; None if there were none."""
        if self._key_name not in await asyncio.to_thread(self._keys.providers):
            return None
        try:
            auth = await self.auth()
            return await auth.delete_tokens() if await auth.get_tokens() else None
        finally:
            await asyncio.to_thread(shutil.rmtree, self._folder, ignore_errors=True)
            await asyncio.to_thread(self._keys.remove, self._key_name)

    def _auth(
        self, store: oauth.OAuthStore, client: oauth.RegisteredClient | None
    ) -> oauth.UserAuth:
        given, open_url = self._address.oauth, self._host.open_url
        # A client that was registered by hand has one fixed address to come back to.
        fixed = bool(given.client_id)
        place = "localhost:{}/callback" if fixed else "127.0.0.1:{}/{{issuer_hash}}/callback"
        settings = oauth.ServerSettings(
            client=client,
            scopes=given.scopes.split() or None,
            redirect_uri="http://" + place.format(given.callback_port),
            allow_fixed_redirect_uri=fixed,
        )
        app = oauth.OAuthApp(
            "Flywheel",
            store=store,
            authorization_handler=(
                partial(oauth.authorize_in_browser, open_url=open_url) if open_url else None
            ),
            server_settings={self._address.url: settings},
            http_client_factory=self._network.client,
        )
        return app.auth(self._address.url, user_id="local")

    def _store(self, create: bool) -> oauth.OAuthStore:
        if create:
            with updating(self._folder):
                if not self._keys.stored(self._key_name):
                    self._keys.set(self._key_name, secrets.token_hex(32))
        if not (key := self._keys.stored(self._key_name)):
            return oauth.InMemoryOAuthStore()
        store = _Tokens(private_dir(self._folder), encryption_key=key.value)
        store.masker = self._host.masker
        return store

    async def _issuer(self, store: oauth.OAuthStore) -> str | None:
        path, fix = self._folder / "issuer.json", "Delete it and sign in again."
        issuer = await asyncio.to_thread(read_stored, path, _Issuer, fix)
        if not issuer and self._host.open_url:
            issuer = _Issuer((await self._auth(store, None).discover()).authorization_server.issuer)
            await asyncio.to_thread(write_stored, path, issuer)
        return issuer.url if issuer else None
