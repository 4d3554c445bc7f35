"""Proving who is asking."""

from collections.abc import Mapping
from typing import Protocol

from flywheel_core.providers.endpoint import Endpoint


class Authenticator(Protocol):
    @property
    def secrets(self) -> tuple[str, ...]: ...

    async def headers(self, method: str, url: str, body: bytes) -> Mapping[str, str]: ...


class _KeyInHeader:
    def __init__(self, header: str, key: str | None) -> None:
        self.secrets = (key,) if key else ()
        self._headers = {}
        if key:
            named = header.endswith("api-key")
            self._headers = {header: key} if named else {"authorization": f"Bearer {key}"}

    async def headers(self, method: str, url: str, body: bytes) -> Mapping[str, str]:
        return self._headers


def authenticator(endpoint: Endpoint, env: Mapping[str, str]) -> Authenticator:
    if endpoint.key or endpoint.auth not in ("aws", "google"):
        return _KeyInHeader(endpoint.auth, endpoint.key)
    if endpoint.key_withheld:
        return _KeyInHeader(endpoint.auth, None)

    from flywheel_core.providers.cloud_auth import AwsSigner, GoogleToken

    return AwsSigner(env) if endpoint.auth == "aws" else GoogleToken(env)
