"""Which names stand for a secret, and which values can be one."""

import re
from functools import lru_cache
from typing import Literal

from flywheel_core.util.patterns import regex

SHORTEST = 8
"""A shorter value would turn up in ordinary text by chance, so it is masked only beside its key."""

_JUDGED = 100
"""A value is judged by this many of its characters, which keeps the work on any text small."""

_SECRET_WORD = regex(
    r"(?:^|_)(?:KEY|KEYS|PAT|PASS|AUTH|DSN|COOKIE|CREDENTIALS?|SECRETS)(?:_|$)|_PWD?$"
    r"|(?:^|_)(?:SALT|PEPPER)$"
    r"|(?:APIKEY|ACCESSKEY|SECRETKEY|PRIVATEKEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE)(?:_|$)"
)
_ABOUT_A_SECRET = regex(
    r"_(?:FILE|PATH|DIR|SOCK|URL|URI|HOST|NAME|USER|USERNAME|TYPE|MODE|METHOD|ENV|LIMIT)$"
    r"|_(?:DOMAIN|ENDPOINT|SERVER|REGION|BUCKET|PROJECT|PREFIX|TEMPLATE|EMAIL)$"
    r"|_(?:ISSUER|AUDIENCE|SCOPES?|PROVIDER|ALGORITHM)$"
    r"|PUBLIC|^GIT_CONFIG_KEY_"
)
_WORD_BREAK = regex(r"[.-]|(?<=[a-z0-9])(?=[A-Z])")
_STAGE = r"(?:_?\d{1,2}|_(?:BASE|PROD|PRODUCTION|STAGING|DEV|LIVE|OLD|NEW|VALUE))?$"
_HOLDS_A_SECRET = regex(
    r"(?:PASSWORD|PASSWD|PASSPHRASE|SECRET|(?:^|_|DB|REQUIRE|STORE|KEY)PASS|_PWD"
    r"|(?:API|ACCESS|SECRET|PRIVATE|APP|AUTH|MASTER|SIGNING|ENCRYPTION|LICENSE)_?KEY"
    rf"|(?:^|API_?|ACCESS_?|AUTH_?|REFRESH_?|BEARER_?|SECRET_?|BOT_?)TOKEN){_STAGE}"
)
_MAY_HOLD_ONE = regex(rf"(?:TOKEN|_KEY|^PWD|(?:^|_)AUTH|CREDENTIALS?){_STAGE}")
_NOT_ONE = regex(r"PUBLIC|PUBLISHABLE|MASKED_SECRET|(?:PROXY|FASTCGI|UWSGI|GRPC)_PASS|EXISTING_")

_ORDINARY = regex(
    r"[a-z]{1,11}|[A-Z][a-z]{1,10}|\d{1,11}|-----.*-----"
    r"|[~.]{0,2}/[^A-Z]*|[~.]{0,2}/[^.]*\..*|[A-Za-z]:\\.*"
)
_FILLER = regex(
    "password|passwd|passphrase|pass|pwd|sk|not|none|no|needed|required|api|key|token|secret|test"
    "|dummy|fake|example|sample|placeholder|change|this|me|your|my|here|lm|studio|local|goes"
    "|development|dev|production|access|user|new|old|some|the|foo|bar|baz|value|123(?:45?6?7?8?9?)?"
)
_STAND_IN = regex(
    r"(?i)true|false|yes|on|off|null|nil|undefined|str|string|text|bool(?:ean)?|int|read|write"
    r"|inherit|fixme.*|test[_-][a-z_-]*(?:secret|key|token|password)|optional|default|empty|todo|tbd|(.)\1*|\W*|.*(?:x{4}|\*{3}|\.\.\.|…|redacted).*"
    r"|(?:your|insert|replace|enter|put)[\W_].*|.*[\W_]here|.*(?:example|placeholder|change.?me).*"
)
_REFERENCE = regex(
    r"\$[A-Z_][A-Z\d_]*|\$[a-z_]+|\$\d|.*(?:\$\{.*\}|\$\(.*\)|\{\{|#\{.*\}|<%|%\(\w+\)|%env\().*"
    r"|\$?\{[\w.\[\]'\" ]*\}|[$#]\{.*|\$\(.*|<[\w -]+>|%[\w.]+%|%[sv]|@[\w.]+@|\[[A-Za-z_ -]+\]"
    r"|[~.]{0,2}/[a-z\d_./-]*|[~.]{0,2}/[\w./-]*\.[a-z]{2,4}|\w+://.*|ENC[(\[].*|-----.*"
    r"|.*\[masked-secret:.*|&lt;.*|\$[a-z_-]+\$|%\{.*|[~^<>=v]*\d+\.\d+(?:\.[\dx*]+)?(?:-[a-z]+[.\d]*)?"
)
_CODE = regex(
    r"[&*!@:$]{0,2}([A-Za-z_]\w*+)(?:(?>(?:\??\.|::\$?|->)[A-Za-z_]\w*+)++[!?]?(?:[(\[<].*)?"
    r"|!?[(\[<].*)|(?:nil|null|None|true|false)\W.*|[a-z_]+\)[:;.].*|[(\[{<`/].*|:?\w+:`.*"
)
_WORDS = regex(
    r"[&*@:$_]{0,2}(?>(?:[A-Za-z][a-z]++|[A-Z]{2,}+|[a-z](?=[_-]))\d{0,3}+[_.:/# -]{0,2}+)++"
)
_LABEL = regex(r"(?i)(?:[a-z]++[_ -])+(?:secret|key|token|password)")
_DEFAULT = regex(r"(?i)postgres(?:ql)?|mysql|mariadb|redis|root|admin|guest|wordpress|p|pw|b")
_RUN = regex(r"[A-Z]?[a-z]+|[A-Z]+|\d+")

Role = Literal["secret", "maybe"]


def is_secret_name(name: str) -> bool:
    """Whether an environment variable of this name is likely to hold a secret."""
    name = name.upper().replace("-", "_")
    return bool(_SECRET_WORD.search(name)) and not _ABOUT_A_SECRET.search(name)


@lru_cache(4096)
def role_of(key: str) -> Role | None:
    """Classify a setting by its key: always a secret, or one only if its value is random."""
    name = _WORD_BREAK.sub("_", key).upper()
    if _NOT_ONE.search(name):
        return None
    if _HOLDS_A_SECRET.search(name) or key.endswith("_TOKEN") or key == "Pwd":
        return "secret"
    return "maybe" if _MAY_HOLD_ONE.search(name) else None


def is_placeholder(value: str) -> bool:
    """Whether `value` only stands where a secret would: `your-key`, `${TOKEN}`, `null`, a path."""
    value = value if len(value) <= _JUDGED else value[: _JUDGED - 20] + value[-20:]
    if _REFERENCE.fullmatch(value) or _STAND_IN.fullmatch(value):
        return True
    return not _FILLER.sub("", value.lower()).strip("-_ ")


def is_default(value: str) -> bool:
    """Whether `value` is a password that examples and images come with, such as `postgres`."""
    return bool(_DEFAULT.fullmatch(value))


def is_label(value: str) -> bool:
    """Whether `value` names a kind of secret in words, as `github-client-secret` does."""
    return bool(_LABEL.fullmatch(value[:_JUDGED]))


def is_distinctive(value: str) -> bool:
    """Whether `value` can be masked in any text without hiding ordinary words."""
    if len(value) < SHORTEST or _ORDINARY.fullmatch(value):
        return False
    return bool(_FILLER.sub("", value.lower()).strip("-_ "))


def is_code(value: str) -> bool:
    """Whether an unquoted value is a call, an index or an attribute."""
    match = _CODE.fullmatch(value[:_JUDGED])
    return bool(match) and not is_random(re.split(r"[.(\[]", value)[0])


def is_like_a_password(value: str) -> bool:
    """Whether `value` is unlike the names and words that code and its tests assign."""
    if len(value) < SHORTEST or " " in value or not value.isascii() or is_placeholder(value):
        return False
    value = value[:_JUDGED]
    own = _FILLER.sub("", value.lower()).strip("-_!@.")
    if len(set(own)) < 4 or own == own.upper():
        return False
    return not _WORDS.fullmatch(value) or _is_jumbled(value)


def is_random(value: str) -> bool:
    """Whether `value` looks generated."""
    return len(value) >= 16 and " " not in value and _is_jumbled(value) and value.isascii()


def _is_jumbled(value: str) -> bool:
    """Words have vowels and long runs of one kind of character. Chance has neither."""
    value = value[:_JUDGED]
    runs = _RUN.findall(value)
    size = sum(map(len, runs))
    if len(runs) < 4:
        return False
    if any(map(str.isdigit, runs)) and size < 3.2 * len(runs):
        return True
    vowels = sum(map(value.lower().count, "aeiouy"))
    return value.isalnum() and value != value.lower() and size >= 12 and vowels < size / 4
