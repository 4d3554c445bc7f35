"""Classifies a server's error: its cause, and whether waiting helps."""

import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from flywheel_core.model.errors import ModelError, ModelFault
from flywheel_core.util.patterns import regex
from flywheel_core.util.text import one_line


class Failure(ModelError):
    """One failed attempt. `said` is the server's own wording, where it gave any."""

    def __init__(
        self,
        fault: ModelFault,
        cause: str,
        *,
        retry: bool = False,
        wait: float | None = None,
        said: str = "",
        status: int | None = None,
        quoted: str = "",
    ) -> None:
        super().__init__(fault, cause)
        self.retry = retry
        self.wait = wait
        self.said = said
        self.status = status
        self.quoted = quoted
        """The status and the server's message, fit to be shown."""
        self.repeats = False
        """Every try got this same internal error, so the request itself may be the cause."""
        self.unexplained = False
        """It came with HTTP 200 and names no known cause: a refusal, or an outage."""

    @property
    def is_bare_denial(self) -> bool:
        """Whether only the status blames the key or the address, as with a firewall."""
        blamed = _CREDENTIALS.search(self.said) or _NO_MODEL.search(self.said)
        return self.status in (403, 404) and self.fault in ("auth", "not_found") and not blamed

    def extended(self, sentence: str) -> "Failure":
        """Add a sentence to the message, and return this failure."""
        self.args = (f"{self} {sentence}",)
        return self


_OVERFLOW = regex(
    r"context.(length|window|size).(has been )?exceed|exceeds? .{0,30}context.(window|size|l[ei])"
    r"|(prompt|input) (is )?too long|input token count.*exceeds the maximum|exceed_context_size"
    r"|max(imum)? (context|prompt|allowed input) length|prompt exceeds max length"
    r"|(greater|longer) than the (model.{0,3}s )?context length|context length of only"
    r"|exceeded model token limit|range of input length|reduce the length of the messages"
    r"|n_keep.*>= n_ctx|request_too_large"
)
_QUOTA = regex(
    r"insufficient.(quota|balance|credits)|credit balance is too low|billing_(error|hard_limit)"
    r"|'code': '?1308\b|usage.?limit.?(error|reached|exceeded)|budget_exceeded"
    r"|'quotaid': '\w*perday|quota exceeded for metric: \S+ limit: 0\b"
)
_POLICY = regex(
    r"(?<!image_)content.(policy|filter|management policy)|(bio|cyber|usage).polic"
    r"|misalignment_policy|invalid_prompt|data_residency|flagged_input|input was flagged"
)
_BAD_KEY = regex(r"api.key.(not.valid|invalid)|invalid.(x-)?api.key|authentication_error")
_CREDENTIALS = regex(r"key|token|credential|signature|authenticat")
_ECHO = regex(r"""(?s)([,{] ?\\*['"]input\\*['"]:|input_value=).*""")
"""Where a validation error begins to quote the request, whose words say nothing of the cause."""
_THROTTLED = regex(r"rate.?limit|throttl|resource_exhausted|too many (requests|tokens)")
_OVERLOADED = regex(r"overloaded|serviceunavailable|at capacity|insufficient_system_resource")
_OUTAGE = regex(
    r"(server|api|network|stream).?error|internal|timed?.?out|unavailable|try again|retry"
)
_RETIRED = regex(r"model.{0,80}(decommissioned|retired|end of (its )?life|been deprecated)")
_NO_MODEL = regex(r"model_not_found|model identifier is invalid|not a valid model|not_found_e")
_INVALID = regex(r"invalid_(request|argument|encrypted)|validationexception|'code': '\w*image")
_CAUSES: Mapping[ModelFault, str] = {
    "overflow": "The conversation does not fit in the model's context window",
    "quota": "The account has no quota or credit left",
    "auth": "The key was refused",
    "policy": "The provider's policy does not allow this request",
    "rate_limit": "The provider is limiting requests",
    "overloaded": "The provider is overloaded",
    "retired": "The model has been retired",
    "not_found": "The model or address was not found",
    "server": "The server failed",
    "rejected": "The server refused the request",
}

UNPARSED_CALL = regex(r"(error parsing|failed to parse) (tool.call|input)|tool_use_failed")
"""The server itself could not read the call that its model wrote."""


def broken(cause: str) -> Failure:
    """A failure for a reply that broke off or cannot be read. It is tried again."""
    return Failure("broken_stream", cause, retry=True)


def refusal(status: int | None, body: Any, headers: Mapping[str, str] | None = None) -> Failure:
    """Classify an error body. `status` is None for an error in the middle of a stream."""
    headers = headers or {}
    body = body[0] if isinstance(body, list) and body else body
    error = (body.get("error") or body) if isinstance(body, dict) else body
    details = error if isinstance(error, dict) else {"message": error}
    message = str(
        details.get("message") or details.get("Message") or details.get("detail") or error
    )
    metadata = details.get("metadata")
    if isinstance(metadata, dict) and metadata.get("raw"):  # The cause, behind OpenRouter.
        message += f": {metadata['raw']}"
    said = f"{str(error)[:4000]} {headers.get('x-amzn-errortype', '')}".lower()
    if status is None and details.get("code") in range(300, 600):
        status = int(details["code"])
    labels = {name: details[name] for name in ("type", "code") if name in details}
    fault = _fault(status, _ECHO.sub(lambda _: str(labels).lower(), said))
    retry = fault in ("rate_limit", "overloaded", "server")
    if fault not in ("quota", "overflow", "policy", "auth") and "x-should-retry" in headers:
        retry = headers["x-should-retry"] == "true"
    quoted = ": ".join(filter(None, [f"HTTP {status}" if status else "", one_line(message, 400)]))
    what = "The server denied access" if (fault, status) == ("auth", 403) else _CAUSES[fault]
    cause, wait = f"{what} ({quoted}).", _wait(headers, said)
    failure = Failure(fault, cause, retry=retry, wait=wait, said=said, status=status, quoted=quoted)
    if (fault, status) == ("server", None):
        failure.unexplained = not (_OUTAGE.search(said) or UNPARSED_CALL.search(said))
    return failure


def _fault(status: int | None, said: str) -> ModelFault:
    """The first cause that fits the status or the wording."""
    code = status or 0

    def says(words: re.Pattern[str]) -> object:
        return said.strip() and words.search(said)  # An empty error compiles no pattern.

    causes: tuple[tuple[ModelFault, object], ...] = (
        ("quota", code == 402 or says(_QUOTA)),
        ("rate_limit", code == 429 or (not code and says(_THROTTLED))),
        ("overflow", code == 413 or says(_OVERFLOW)),
        ("policy", code < 500 and says(_POLICY)),
        ("auth", code in (401, 403) or says(_BAD_KEY)),
        ("retired", code == 410 or (code < 500 and says(_RETIRED))),
        ("not_found", code in (404, 405, 501) or 300 <= code < 400 or says(_NO_MODEL)),
        ("overloaded", code in (503, 529) or (code != 400 and says(_OVERLOADED))),
        ("server", code in (408, 409) or code >= 500 or says(UNPARSED_CALL)),
        ("rejected", code or says(_INVALID)),
    )
    return next((fault for fault, fits in causes if fits), "server")


def _wait(headers: Mapping[str, str], said: str) -> float | None:
    """The seconds that the server asks for."""
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1.0)):
        if re.fullmatch(r"\d{1,12}(\.\d+)?", headers.get(name, "")):
            return float(headers[name]) * unit
    if date := headers.get("retry-after"):
        from email.utils import parsedate_to_datetime

        with suppress(ValueError, OverflowError):
            return max(0.0, parsedate_to_datetime(date).timestamp() - time.time())
    delay = re.search(r"'retrydelay': '(\d{1,12}(?:\.\d+)?)s'", said)
    return float(delay[1]) if delay else None
