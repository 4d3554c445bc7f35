"""Putting what the SDK raises into words."""

import shlex

import httpx2
from mcp.client import oauth
from mcp.shared.exceptions import (
    ConnectionClosedError,
    MCPError,
    RequestTimeoutError,
    SessionNotFoundError,
)
from pydantic import ValidationError

from flywheel_core.mcp.definition import Definition
from flywheel_core.mcp.offer import ServerError


def explain(error: BaseException, definition: Definition, status: int = 0) -> ServerError:
    """`status` is that of the server's last HTTP response. The words follow a server's name."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if isinstance(error, ConnectionClosedError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, ServerError):
        return error
    match error:
        case oauth.OAuthError():
            return _not_signed_in(error, definition)
        case SessionNotFoundError():
            return ServerError("it lost the session.", "forgotten")
        case ConnectionClosedError():
            return ServerError("it closed the connection.", "closed")
        case RequestTimeoutError():
            problem = "it did not answer in time."
        case httpx2.HTTPStatusError():
            problem = _refused(error.response.status_code)
        case MCPError() if status in (401, 403, 404, 405) or status >= 500:
            problem = _refused(status)
        case MCPError():
            problem = f"it answered with an error: {error}"
        case httpx2.RequestError():
            reason = str(error) or type(error).__name__
            problem = f"{definition.runs} could not be reached ({reason}). Is it running?"
        case ValidationError():
            place = ".".join(map(str, error.errors()[0]["loc"]))
            problem = f"its answer does not follow the protocol (at {place})."
        case _:
            problem = str(error) or type(error).__name__
    return ServerError(problem)


def _not_signed_in(error: oauth.OAuthError, definition: Definition) -> ServerError:
    if isinstance(error, oauth.AuthorizationRequiredError):
        login = ["flywheel", "mcp", "login", definition.name]
        if error.challenge and error.challenge.insufficient_scope:
            login += ["--scope", " ".join(error.challenge.scopes)]
        after = f"then /mcp restart {definition.label} in an open session"
        return ServerError(f"it needs a sign-in. Run `{shlex.join(login)}`, {after}.", "signed_out")
    if isinstance(error, oauth.PreRegistrationRequiredError):
        return ServerError(
            f"{error.issuer} does not register clients by itself. Register one there, and put it "
            'in the server\'s entry: "oauth": {"clientId": "ID", "callbackPort": PORT}.'
        )
    return ServerError(f"signing in failed: {error}.")


def _refused(status: int) -> str:
    if status >= 500:
        return f"it answered HTTP {status}. Try again later."
    keys = '"headers"' if status in (401, 403) else '"url" and "type"'
    return f"it answered HTTP {status}. Check its {keys}."
