"""One kept-alive HTTP client, with the proxy and certificates that the environment names."""

from __future__ import annotations

import ipaddress
from collections.abc import Mapping
from importlib import import_module
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from flywheel_core.model.errors import ConfigError
from flywheel_core.version import VERSION

if TYPE_CHECKING:
    import ssl

    import httpx

CONNECT_SECONDS = 15.0
_BUNDLES = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")


def open_client(url: str, env: Mapping[str, str]) -> httpx.AsyncClient:
    """Imports and reads files: call it in a thread."""
    import ssl

    import anyio
    import httpx

    # These would be imported on the event loop, by the first request.
    import_module("httpcore._backends.anyio")
    import_module("anyio._backends._asyncio")
    _ = anyio.connect_tcp, anyio.Lock, anyio.Event

    proxy_url = proxy_for(url, env)
    secure = url.startswith("https:") or (proxy_url or "").startswith("https:")
    # httpx insists on a context. For plain HTTP it gets an empty one, which costs nothing.
    trust = certificates(env) if secure else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        proxy = None
        if proxy_url:
            proxy_trust = trust if proxy_url.startswith("https:") else None
            proxy = httpx.Proxy(proxy_url, ssl_context=proxy_trust)
        limits = httpx.Limits(keepalive_expiry=120)
        transport = httpx.AsyncHTTPTransport(verify=trust, proxy=proxy, limits=limits)
    except (ValueError, ImportError, httpx.InvalidURL):
        raise ConfigError(
            "The proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY cannot be used. Give it as "
            "http://HOST:PORT or https://HOST:PORT; a SOCKS proxy needs the socksio package."
        ) from None
    return httpx.AsyncClient(
        transport=transport,
        trust_env=False,
        timeout=httpx.Timeout(None, connect=CONNECT_SECONDS),
        headers={"user-agent": f"flywheel/{VERSION}"},
    )


def proxy_for(url: str, env: Mapping[str, str]) -> str | None:
    def variable(name: str) -> str:
        return (env.get(f"{name}_proxy") or env.get(f"{name.upper()}_PROXY") or "").strip()

    parts = urlsplit(url)
    proxy = variable(parts.scheme) or variable("all")
    if not proxy or is_loopback(url):
        return None
    host = parts.hostname or ""
    for entry in variable("no").lower().replace(",", " ").split():
        name = entry.lstrip("*.")
        if not name or name in (host, f"{host}:{parts.port}") or host.endswith(f".{name}"):
            return None
    return proxy if "://" in proxy else f"http://{proxy}"


def certificates(env: Mapping[str, str]) -> ssl.SSLContext:
    """The usual authorities, and those that the environment adds."""
    import httpx

    context = httpx.create_ssl_context(trust_env=False)
    for name in (*_BUNDLES, "AWS_CA_BUNDLE", "SSL_CERT_DIR"):
        if path := env.get(name):
            try:
                context.load_verify_locations(
                    *((None, path) if name == "SSL_CERT_DIR" else (path,))
                )
            except OSError as error:
                raise ConfigError(
                    f"{name} names {path}, which is not a readable file of PEM certificates "
                    f"({error.strerror}). Correct or unset it."
                ) from None
    return context


def _address(url: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(urlsplit(url).hostname or "")
    except ValueError:
        return None


def is_loopback(url: str) -> bool:
    address = _address(url)
    return address.is_loopback if address else urlsplit(url).hostname == "localhost"


def is_nearby(url: str) -> bool:
    """Whether it is on this machine or a private network, judging by its name alone."""
    if address := _address(url):
        return not address.is_global
    host = urlsplit(url).hostname or ""
    return "." not in host or host.endswith((".local", ".localhost", ".internal", ".home.arpa"))


def shown(url: str) -> str:
    """Without a password or query, either of which may be secret."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
