"""The settings of git, compilers and package managers, with their credentials taken out."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from msgspec import Struct

from flywheel_core.process.home.folders import Homes
from flywheel_core.process.policy import under
from flywheel_core.project.paths import real
from flywheel_core.storage.home import read_small
from flywheel_core.util.patterns import regex

GIT_FILES = (".gitconfig", ".config/git/config")
FILES = (
    ".config/git/ignore .config/git/attributes .npmrc .yarnrc .yarnrc.yml .bunfig.toml "
    ".config/pnpm/rc .config/pnpm/config.yaml Library/Preferences/pnpm/rc .pip/pip.conf "
    ".config/pip/pip.conf .config/uv/uv.toml .config/uv/.python-version .config/pdm/config.toml "
    ".config/pypoetry/config.toml .config/ruff/ruff.toml .config/ruff/pyproject.toml .condarc "
    ".mambarc .config/conda/condarc .cargo/config .cargo/config.toml .config/go/env "
    ".m2/settings.xml .m2/toolchains.xml .gemrc .bundle/config .nuget/NuGet/NuGet.Config "
    ".config/NuGet/NuGet.Config .config/composer/config.json .config/mise/config.toml .asdfrc "
    ".tool-versions .python-version .nvmrc .editorconfig"
)
ON_MACOS = ("Library/Application Support/pip/pip.conf", "Library/Application Support/go/env")
ABOVE = (
    ".editorconfig .tool-versions .python-version .nvmrc .node-version .ruby-version .npmrc "
    ".yarnrc .yarnrc.yml rust-toolchain rust-toolchain.toml .cargo/config .cargo/config.toml"
)
"""Tools look for these in every folder above the project."""
VARIABLES = (
    "NPM_CONFIG_USERCONFIG npm_config_userconfig NPM_CONFIG_GLOBALCONFIG PIP_CONFIG_FILE "
    "UV_CONFIG_FILE CONDARC GOENV RIPGREP_CONFIG_PATH"
)
IN_TOOLCHAINS = ("etc/npmrc", "versions/node/*/etc/npmrc", ".condarc", "pip.conf")
ONLY_CREDENTIALS = (
    ".netrc .pypirc .cargo/credentials .cargo/credentials.toml .gem/credentials "
    ".config/pypoetry/auth.toml .config/composer/auth.json .config/pnpm/auth.ini"
)
"""Registries' credentials, with nothing else in the file."""
MOST_INCLUDES = 50

_USER_IN_URL = regex(r"(?i)(https?://)[^\s/\"'?#]{1,2000}@")
_TOKEN_IN_URL = regex(r"(?i)/t/[\w-]{8,}(?=/)|(?<=[?&])(?:\w*token|\w*key|sig)=[^\s&\"']+")
_SECRET_NAME = (
    r"(?:token|pass(?:word|wd|phrase)?|secret|api[_-]?key|private[_-]?key|_auth|authident"
    r"|extraheader|cookie)"
)
_SECRET_LINE = regex(
    rf"(?i){_SECRET_NAME}\w{{0,40}}[\"']?[ \t]*[=:]|(?:_authToken|_password|_auth)\"?[ \t]"
    r"|^[ \t]*key[ \t]*=|^BUNDLE_\w+__\w+:(?![ \t\"']*(?:true|false|https?:|/))"
    r"|\b(?:authorization:|bearer )|key=\"(?:cleartext)?password\""
)
_SECRET_ELEMENT = regex(rf"(?is)<({_SECRET_NAME}|httpHeaders|apikeys)>.{{0,20000}}?</\1>")
_STATEMENT = regex(
    r"""(?s)(?>\"\"\".{0,20000}?\"\"\"|'''.{0,20000}?'''|\\\r?\n|[^\n])*+(?:\n|\Z)"""
)
"""A line, with the lines that its value runs on to."""
_PATH_SETTING = regex(
    r"(?im)^[ \t]*(path|cafile|cert|(?:ssl)?cainfo|ssl_verify|(?:https)?cafilepath|excludesfile"
    r"|attributesfile|hookspath|template(?:dir)?|allowedsignersfile|find-links)"
    r"""[ \t]*[=:][ \t]*(?:"([^"\r\n\0]+)"|([^\r\n\0#;]+))"""
)
_HOME_CONDITION = regex(r'(?i)(\[includeIf\s+"gitdir(?:/i)?:)~(?=/)')
_ONLY_A_VARIABLE = regex(r"""\s*+[^=\s]+[ \t]*[=:][ \t]*["']?\$\{\w+\}["']?\s*""")
_REGISTRY_SECRET = regex(
    r"(?i)(?:NPM|NODE_AUTH|YARN_NPM_AUTH|CARGO_REGISTRY|CARGO_REGISTRIES_\w+|UV_PUBLISH)_TOKEN"
    r"|(?:UV_INDEX_\w+|POETRY_HTTP_BASIC_\w+|TWINE)_PASSWORD"
)
_GITS_OWN = regex(r"git[^/]*conf[^/]*$|/\.config/git/[^/]+$")
_INDEX_VARIABLE = regex(r"(?i)INDEX|REGISTR|FIND_LINKS|^GOPROXY$")


class Setting(Struct, frozen=True, kw_only=True):
    """One settings file, with a copy that has no credentials if the file holds any."""

    path: Path
    copy: bytes | None = None
    """What commands get in its place, if that differs."""
    has_credentials: bool = False
    is_git: bool = False
    names: tuple[Path, ...] = ()
    """Other files that it points to, such as a bundle of certificates."""


def strip(text: str) -> str:
    """Return `text` without tokens, passwords, and the credentials in addresses."""
    text = _TOKEN_IN_URL.sub("", _USER_IN_URL.sub(r"\1", _SECRET_ELEMENT.sub("", text)))
    return "".join(line for line in _STATEMENT.findall(text) if not _is_secret(line))


def _is_secret(line: str) -> bool:
    return bool(_SECRET_LINE.search(line)) and not _ONLY_A_VARIABLE.fullmatch(line)


def secret_variables(env: Mapping[str, str]) -> dict[str, str]:
    """The variables that are a registry's credentials and nothing else."""
    return {
        name: value for name, value in env.items() if value and _REGISTRY_SECRET.fullmatch(name)
    }


def stripped_variables(env: Mapping[str, str]) -> dict[str, str]:
    """The variables that name a registry with a password, each without it."""
    return {
        name: bare
        for name, value in env.items()
        if _INDEX_VARIABLE.search(name) and (bare := _USER_IN_URL.sub(r"\1", value)) != value
    }


def holds_credentials(path: Path) -> bool:
    text = _text(path)
    return text is not None and strip(text) != text


def tool_files(homes: Homes) -> list[Path]:
    """List where the settings of tools other than git may be."""
    env = homes.env
    found = [path for name in (*FILES.split(), *ON_MACOS) for path in homes.usual(name)]
    found += (Path(env[name]) for name in VARIABLES.split() if os.path.isabs(env.get(name, "")))
    if os.path.isabs(cargo := env.get("CARGO_HOME", "")):
        found += (Path(cargo, name) for name in ("config", "config.toml"))
    above = (folder for folder in homes.project[0].parents if homes.closes(folder))
    found += (folder / name for folder in above for name in ABOVE.split())
    return list(dict.fromkeys(found))


def git_files(homes: Homes) -> list[Path]:
    found = [path for name in GIT_FILES for path in homes.usual(name)]
    named = homes.env.get("GIT_CONFIG_GLOBAL", "")
    return [*found, Path(named)] if os.path.isabs(named) else found


def read_tool_file(homes: Homes, path: Path) -> Setting | None:
    """Read a tool's settings file, and strip its credentials."""
    if (text := _text(path)) is None:
        return None
    bare = strip(text)
    names = tuple(named for key, _, named in _paths(homes, path, bare) if key != "path")
    return Setting(
        path=path,
        copy=None if bare == text else os.fsencode(bare),
        has_credentials=bare != text,
        is_git=False,
        names=names,
    )


def read_git_files(homes: Homes, repositories: list[Path]) -> list[Setting]:
    """The user's git settings, and those that they and the `repositories`' own files include."""
    waiting = git_files(homes)
    for file in repositories:
        waiting += (path for _, _, path in _paths(homes, file, _text(file) or "", trusted=False))
    found: dict[Path, Setting] = {}
    for path in waiting:
        if path in found or len(found) >= MOST_INCLUDES or (text := _text(path)) is None:
            continue
        copy = bare = strip(text)
        names = []
        for key, spelled, named in _paths(homes, path, bare):
            if key != "path":
                names.append(named)
                continue
            waiting.append(named)
            if (short := homes.in_user(named)) and os.path.isabs(spelled):
                copy = copy.replace(spelled, f"~/{short.as_posix()}")
        # In a command, ~ is the stand-in home, where no repository really lies.
        copy = _HOME_CONDITION.sub(lambda start: f"{start[1]}{homes.user}", copy)
        differing = None if copy == text else os.fsencode(copy)
        found[path] = Setting(
            path=path, copy=differing, has_credentials=bare != text, is_git=True, names=tuple(names)
        )
    return list(found.values())


def _paths(
    homes: Homes, file: Path, text: str, trusted: bool = True
) -> Iterator[tuple[str, str, Path]]:
    """Each setting that names a path: its key, its value, and the path."""
    trusted = trusted and not under(real(file), homes.project)
    for key, quoted, plain in _PATH_SETTING.findall(text):
        value = quoted or plain.strip()
        in_home = homes.user and value.startswith("~/")
        path = homes.user / value[2:] if homes.user and in_home else file.parent / value
        if trusted:
            yield key.lower(), value, Path(os.path.normpath(path))
        elif key.lower() == "path" and _GITS_OWN.search(real(path).as_posix()):
            # A project may name any file, so it gets only those that are plainly git's.
            yield "path", value, Path(os.path.normpath(path))


def _text(path: Path) -> str | None:
    try:
        data = read_small(path)
    except OSError:
        return None
    if data.startswith((b"\xff\xfe", b"\xfe\xff")):
        data = data.decode("utf-16", "replace").encode()
    return os.fsdecode(data)
