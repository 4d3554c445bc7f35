"""The secrets in one file: a `.env` file, git's configuration, or another configuration file."""

import codecs
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal, NamedTuple
from urllib.parse import unquote

from flywheel_core.secrets import judging, kubernetes
from flywheel_core.secrets.assignments import basic_password, find_configured, in_urls
from flywheel_core.util.patterns import regex

Kind = Literal["dotenv", "example", "git", "config", "directives", "pgpass", "bare"]

_DOTENV = regex(r"\.env(?:rc|[._-].*)?|.*\.env|\.flaskenv|\.dev\.vars")
_CONFIG = regex(
    r".*\.(?:ya?ml|json[c5]?|toml|ini|cfg|conf|cnf|config|properties|xml|tfvars)"
    r"|\.(?:npmrc|pypirc|yarnrc)"
)
_OTHERS: dict[Kind, str] = {
    "directives": r"[._]netrc|wp-config\.php|(?:docker|container)file(?:\.[\w-]+)?",
    "pgpass": r"\.pgpass",
    "bare": r"(?:master|production|staging)\.key|[\w.-]*(?:password|passwd|secret|token)(?:\.txt)?",
}
_EXAMPLE = regex(r"(?:^|[._-])(?:example|sample|template|tmpl)(?:[._-]|$)|\.dist$")
_NOT_SETTINGS = regex(
    r"(?:^|/)(?:locales?|langs?|i18n|l10n|intl|translations?|messages|fixtures?|testdata|tests?|spec"
    r"|__\w+__|values(?:-[\w-]+)?)/"
    r"|(?:^|/)(?:messages[\w.+-]*|[^/]*(?:[.-]lock|schema|openapi|swagger)[^/]*)\.\w+$"
)
_VARIABLE = regex(
    r"""(?m)^[ \t]*+(?:#[ \t#]*+)?(?:(?:export|set)[ \t]++)?([\w.-]++)[ \t]*+(?:=|: )[ \t]*+"""
    r"""(?:"((?>[^"\\]|\\[\s\S]){0,16384}+)"|'([^']{0,16384}+)'|`([^`]{0,16384}+)`|(.*))"""
)
_COMMENT = regex(r"(?:^|[ \t])#.*")
_OPEN = regex(r"(?i)PUBLIC|COMMIT|(?:_SHA\d*|_VERSION|_DIGEST|_IMAGE|BUCKET(?:_NAME)?|_HOST)$")
_HOST = regex(r"(?:^|(?<=://)|(?<=[@,]))(?:[a-z\d-]{1,63}+\.){1,9}[a-z]{2,24}+(?=[:/?,]|$)")
_LOGIN = regex(
    r"[\w+:]{1,40}://[^\s:/]{0,200}:((?:(?![?&]\w+=)\S){1,400})(?<!/)@[\w.-]+(?:[:/?]|$)"
)
"""A whole value that is a URL, whose password may hold signs that should have been escaped."""
_DIRECTIVE = regex(
    r"""(?m)(?:^[ \t]*+(?:ENV[ \t]++)?|--|\bdefine\( ?["']|[ \t](?=password[ \t]\S+\s*?$))"""
    r"""(?=([\w-]{4,80}+)(?:["'], ?|[ \t]{1,40}+)["']?([^\s"']{8,200}+))"""
)
"""A name and a value with no sign between them, as in `requirepass X` and `--password X`."""
_PGPASS = regex(r"(?m)^(?:[^:\n]*+:){4}(.++)")
_GENERATED = regex(r"[A-Za-z0-9_+=-]{20,}")
_BLOCK_SCALAR = regex(r"(?m)^( *+)(?:- )?([\w.-]++): *+[|>][+-]? *+\n((?>\1 .*+\n?){1,200}+)")


class Learned(NamedTuple):
    """A secret value for the masker to learn."""

    value: str
    key: str | None = None
    """It is masked beside this key, however ordinary it looks."""
    anywhere: bool = True
    """It is masked in any text too, if it is distinctive."""


@lru_cache(4096)
def kind_of(path: str) -> Kind | None:
    """Classify a settings file by its path, with forward slashes. None if it is not one."""
    path = path.lower()
    name = path.rpartition("/")[2]
    if _DOTENV.fullmatch(name):
        return "example" if _EXAMPLE.search(name) else "dotenv"
    if name == ".gitconfig" or (name == "config" and ".git/" in path):
        return "git"
    if _CONFIG.fullmatch(name):
        kind: Kind | None = "config"
    else:
        kind = next((each for each, names in _OTHERS.items() if re.fullmatch(names, name)), None)
    return None if not kind or _EXAMPLE.search(name) or _NOT_SETTINGS.search(path) else kind


def decode(data: bytes) -> str:
    """Decode a file's text, in whichever encoding an editor saved it."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16", "replace") if wide else data.decode("utf-8-sig", "replace")
    return re.sub(r"\r\n?", "\n", text)


def read_dotenv(text: str) -> Iterator[tuple[str, str]]:
    """Yield each name and value as written.

    Commented-out lines count: they often hold real ones.
    """
    for match in _VARIABLE.finditer(text):
        value = match[match.lastindex or 0]
        yield match[1], _COMMENT.sub("", value).strip() if match.lastindex == 5 else value


def secrets_in(kind: Kind, text: str) -> Iterator[Learned]:
    """Yield the secrets in a settings file of this kind."""
    yield from map(Learned, filter(judging.is_like_a_password, _without_a_sign(kind, text)))
    if kind == "example" or kind in _OTHERS:
        return
    if kind == "dotenv":
        yield from _in_dotenv(text)
    for key, _, value in find_configured(text):
        # In a dotenv file, that reading has already judged the variables.
        own = kind == "git" or not key or key.endswith(("authorization:", "authorization="))
        is_word = kind != "git" and value.isalpha() and value.islower()
        anywhere = own or (kind == "config" and judging.is_like_a_password(value))
        yield Learned(value, key, anywhere and not is_word)
        if own and not is_word and (plain := basic_password(value) if key else unquote(value)):
            yield Learned(plain)
    for match in _BLOCK_SCALAR.finditer(text) if kind == "config" else ():
        if judging.role_of(match[2]) == "secret":
            yield from map(Learned, filter(judging.is_like_a_password, match[3].split()))
    for start, end, _ in kubernetes.find_secret_values(text) if kind == "config" else ():
        value, held = text[start:end], kubernetes.decoded(text[start:end])
        if judging.is_like_a_password(plain := held.decode(errors="replace").strip()):
            yield Learned(plain)
        if judging.is_like_a_password(value):
            yield Learned(value)


def _without_a_sign(kind: Kind, text: str) -> list[str]:
    """What stands where a password would, in the formats that do not write `name=value`."""
    if kind == "bare":
        return [text.strip()] if "\n" not in text.strip() else []
    if kind == "pgpass":
        return _PGPASS.findall(text)
    if kind not in ("config", "directives"):
        return []
    pairs = _DIRECTIVE.findall(text)
    values = (value for name, value in pairs if judging.role_of(name) == "secret")
    return [value for value in values if value[0] not in "=:" and not judging.is_code(value)]


def _in_dotenv(text: str) -> Iterator[Learned]:
    variables = list(read_dotenv(text))
    # A password that is also the name of the user or the database is a word of the project.
    words = {value for name, value in variables if name.upper().endswith(("USER", "NAME", "_DB"))}
    for name, value in variables:
        if (login := _LOGIN.match(value)) and judging.is_like_a_password(login[1]):
            yield Learned(login[1])
        if judging.role_of(name) == "secret" or (
            judging.is_secret_name(name) and judging.is_like_a_password(value)
        ):
            unescaped = re.sub(r"\\([\"'\\$])", r"\1", value.replace("\\n", "\n"))
            # Some readers end an unquoted value at any "#".
            for form in dict.fromkeys((value, unescaped, value.partition("#")[0])):
                lines = (line.strip() for line in form.splitlines())
                for line in (line for line in lines if not judging.is_placeholder(line)):
                    is_prose = " " in line and judging.is_label(line)
                    yield Learned(line, f"{name.lower()}=", not (is_prose or line in words))
        elif not (_OPEN.search(name) or any(in_urls(value))):
            # Such as the last part of a webhook's address. Nothing could connect to a secret host.
            generated = _GENERATED.findall(_HOST.sub("", value))
            yield from map(Learned, filter(judging.is_random, generated))
