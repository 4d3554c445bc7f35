"""Replacing secrets with stable tokens before text reaches a model, the ledger or a log.

No token spans a line, so masked text keeps its line numbers.
"""

from __future__ import annotations

import hashlib
import os
import re
import threading
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from flywheel_core.model.errors import ToolError
from flywheel_core.secrets import judging, kubernetes, spellings
from flywheel_core.secrets.arguments import find_arguments, undecided_argument
from flywheel_core.secrets.assignments import REACH, Beside, find_assigned, undecided_assignment
from flywheel_core.secrets.files import Learned
from flywheel_core.secrets.shapes import (
    BLOCK_REACH,
    Span,
    find_shapes,
    open_start,
    undecided_shape,
)
from flywheel_core.secrets.sources import ProjectFiles, in_environment
from flywheel_core.storage.home import open_private, private_dir, read_small
from flywheel_core.util.patterns import regex

if TYPE_CHECKING:
    from flywheel_core.project.project import Project

TOKEN = regex(r"\[masked-secret:[0-9a-f]{8}\]")

MOST_FROM_FILES = 500
"""Values from files that are looked for in every text. Each costs a few passes over it."""
_GUESSABLE = 20
"""The token of a shorter secret is keyed, or a list of passwords could be tried against it."""
_PROCESS_KEY = os.urandom(16)


class Masker:
    """Replaces secrets in text with stable tokens, and learns new secrets."""

    def __init__(
        self, env: Mapping[str, str], known: Iterable[str] = (), home: Path | None = None
    ) -> None:
        """With a `home` to keep a key in, even a short secret has one token in every session."""
        self._home = home
        self._known: tuple[str, ...] = ()
        self._needles: tuple[str, ...] = ()
        self._beside: Beside = {}
        self._learning = threading.Lock()
        self._files = ProjectFiles(env)
        self.learn(*known, *(one.value for one in in_environment(env)))

    def learn(self, *values: str) -> None:
        """Mask these values from now on, unless they are too short or common to be told apart."""
        lines = (line.strip() for value in values for line in value.splitlines())
        with self._learning:
            new = [line for line in dict.fromkeys(lines) if line not in self._known]
            if new := list(filter(judging.is_distinctive, new)):
                self._known += tuple(new)
                self._needles += tuple(form for one in new for form in spellings.spellings(one))

    @property
    def knowledge(self) -> int:
        """A number that grows whenever a secret is learned."""
        return len(self._known) + sum(map(len, self._beside.values()))

    def learn_from(self, found: Iterable[Learned]) -> None:
        """Mask what a file holds from now on."""
        beside: dict[str, set[str]] = {}
        anywhere: dict[str, None] = {}
        for one in found:
            if one.key is not None:
                beside.setdefault(one.key, set()).add(one.value)
            if one.anywhere and len(self._known) + len(anywhere) < MOST_FROM_FILES:
                anywhere[one.value] = None
        grown = {key: frozenset((*self._beside.get(key, ()), *new)) for key, new in beside.items()}
        self._beside = {**self._beside, **grown}
        self.learn(*anywhere)

    def read_files(self, project: Project, naming: str = "", deep: bool = True) -> None:
        """Learn from the project's new and changed settings files, and those that `naming` names.

        This blocks. Without `deep` it reads only git's configuration and the top `.env` files.
        """
        with self._files.lock:
            self.learn_from(self._files.news(project, naming, deep))

    def mask(self, text: str) -> str:
        return self._replace(text, self._find(text, 0), 0, len(text))

    def mask_data(self, value: Any, key: str = "") -> Any:
        """Mask each text in plain data."""
        if key in ("base64", "opaque"):
            return value  # An image, or a provider's signature.
        if isinstance(value, dict):
            return {name: self.mask_data(item, str(name)) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return type(value)(map(self.mask_data, value))
        if not isinstance(value, str):
            return value
        if judging.role_of(key) == "secret" and judging.is_like_a_password(value):
            return self._token(value)
        return self.mask(value)

    def stream(self) -> MaskStream:
        """Return a masker for text that arrives in pieces."""
        return MaskStream(self)

    def restore(self, text: str, original: str) -> str:
        """Turn the tokens in `text` back into the secrets of `original` that they stand for."""
        if not TOKEN.search(text):
            return text
        meanings: dict[str, set[str]] = {token: {token} for token in TOKEN.findall(original)}
        for start, end, _ in self._find(original, 0):
            secret = original[start:end]
            meanings.setdefault(self._token(secret), set()).add(secret)
        used = set()

        def real(match: re.Match[str]) -> str:
            values = meanings.get(match[0], set())
            if len(values) != 1:
                raise ToolError(
                    f"{match[0]} is a mask, and it does not stand for one secret in this file, so "
                    "it cannot be written. Leave that text alone, read the secret from an "
                    "environment variable, or ask the user to put it in."
                )
            used.update(values - {match[0]})
            return next(iter(values))

        restored = TOKEN.sub(real, text)
        # An edit may move a value away from the key that it was known by.
        shown = self.mask(restored)
        self.learn(*(secret for secret in used if secret in shown))
        return restored

    def leaks(self, text: str) -> bool:
        """Whether `text` holds a known secret: plain, reversed, or in URL, hex or base64 form."""
        forms = {text, unquote(text), unquote(text.replace("+", " "))}
        forms |= {re.sub(r"""['"\\\s]""", "", form) for form in forms}
        needles = list(self._needles)
        for secret in self._known:
            in_hex = secret.encode(errors="surrogatepass").hex()
            needles += (secret[::-1], in_hex, in_hex.upper())
        return any(needle in form for needle in needles for form in forms)

    def _find(self, whole: str, start: int) -> list[Span]:
        """The secrets from `start` on, in order; those that overlap count as one."""
        plain = spellings.without_colours(whole)
        text, start, needles = plain.text, plain.inner(start), self._needles
        found = [*find_shapes(text, start), *spellings.find_all(text, needles, start)]
        # These depend on the text before `start` too.
        found += find_assigned(text, self._beside)
        found += find_arguments(text)
        found += kubernetes.find_secret_values(text, start)
        found += spellings.find_wrapped(text, needles) if needles else ()
        merged: list[Span] = []
        for one in sorted(one for one in found if start <= one.start < one.end):
            if merged and one.start < merged[-1].end:
                last = merged[-1]
                merged[-1] = Span(last.start, max(last.end, one.end), min(last.since, one.since))
            else:
                merged.append(one)
        return list(map(plain.outer_span, merged))

    def _undecided(self, whole: str, start: int) -> int:
        """Where the end of the text may turn out to be a secret, once more of it has come."""
        plain = spellings.without_colours(whole)
        text, first = plain.text, plain.inner(start)
        line = max(first, text.rfind("\n") + 1, text.rfind("\r") + 1)
        places = [undecided_shape(text, first, line)]
        if self._needles:
            places.append(spellings.undecided_wrap(text))
        if line < len(text):
            places += (open_start(text, needle, line) for needle in self._needles)
            places.append(undecided_assignment(text, line))
            places.append(undecided_argument(text, line))
            places.append(kubernetes.undecided_secret_value(text, line))
        return max(start, min(plain.outer(min(places)), spellings.unfinished_colour(whole)))

    def _replace(self, text: str, found: list[Span], start: int, end: int) -> str:
        pieces = []
        for one in found:
            if one.end <= end:
                pieces += [text[start : one.start], self._token(text[one.start : one.end])]
                start = one.end
        return "".join(pieces) + text[start:end]

    def _token(self, secret: str) -> str:
        # 32 bits tell a file's secrets apart, yet billions of possible keys share each token.
        secret = spellings.without_colours(secret).text if "\x1b" in secret else secret
        key = self._key if len(secret) < _GUESSABLE else b""
        digest = hashlib.sha256(b"flywheel mask\0" + key + secret.encode(errors="surrogatepass"))
        return f"[masked-secret:{digest.hexdigest()[:8]}]"

    @cached_property
    def _key(self) -> bytes:
        if self._home is None:
            return _PROCESS_KEY
        path = self._home / "mask.key"
        with suppress(OSError):
            private_dir(self._home)
            with open(path, "xb", opener=open_private) as file:
                file.write(os.urandom(16))
        with suppress(OSError):
            return read_small(path) or _PROCESS_KEY
        return _PROCESS_KEY


class MaskStream:
    """Masks text that comes in pieces, holding back only what may be part of a secret."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._before = ""
        self._held = ""

    def feed(self, text: str) -> str:
        """Add a piece, and return the masked text that is safe to show so far."""
        start = len(self._before)
        text = self._before + self._held + text
        found = self._masker._find(text, start)
        cut = self._masker._undecided(text, start)
        for one in reversed(found):
            if one.since < cut < one.end:
                cut = one.since
        if len(text) - cut > 4 * BLOCK_REACH:
            # Only an endless chain of secrets or colour codes gets here. Memory must stay flat.
            cut = max(found[-1].end if found else 0, len(text) - 2 * BLOCK_REACH)
        kept = max(0, cut - REACH)
        plain = spellings.without_colours(text[:cut])
        self._before = kubernetes.outline(plain.text, plain.inner(kept)) + text[kept:cut]
        self._held = text[cut:]
        return self._masker._replace(text, found, start, cut)

    def flush(self) -> str:
        """Return the text that was held back, masked."""
        start, text = len(self._before), self._before + self._held
        self._before = self._held = ""
        return self._masker._replace(text, self._masker._find(text, start), start, len(text))
