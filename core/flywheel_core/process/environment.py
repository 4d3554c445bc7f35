"""What a command inherits: its variables, and the paths that it must not read."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path

from flywheel_core.config.backends import BACKENDS
from flywheel_core.config.settings import Settings
from flywheel_core.secrets.judging import is_secret_name
from flywheel_core.storage.home import user_folder

SECRET_PATHS = (
    ".flywheel .ssh .gnupg .netrc .git-credentials .pgpass .pypirc .password-store .vault-token "
    ".Xauthority .aws .azure .boto .s3cfg .kube .oci .docker .terraform.d/credentials.tfrc.json "
    ".config/gcloud .config/gh .config/glab-cli .config/hub .config/doctl .config/rclone "
    ".config/op .config/github-copilot .config/git/credentials .cargo/credentials "
    ".cargo/credentials.toml .gem/credentials .cache/huggingface/token .ollama/id_ed25519 "
    ".local/share/keyrings .local/share/kwalletd .local/share/python_keyring Library/Keychains "
    ".claude/.credentials.json .claude.json .codex/auth.json .gemini/oauth_creds.json "
    ".local/share/opencode/auth.json .bash_history .zsh_history .local/share/fish/fish_history "
    ".python_history .psql_history .mysql_history .my.cnf .mylogin.cnf .pg_service.conf .authinfo "
    ".config/pypoetry/auth.toml .config/composer/auth.json .config/pnpm/auth.ini .config/sops "
    ".config/containers/auth.json .local/share/uv/credentials .m2/settings-security.xml "
    ".mozilla .thunderbird .pki .config/google-chrome .config/chromium .config/BraveSoftware "
    ".config/microsoft-edge snap/firefox snap/chromium Library/Cookies Library/Safari"
)
APPLICATION_SECRETS = ("Google/Chrome", "Firefox", "BraveSoftware", "Microsoft Edge")
"""In macOS's Library/Application Support."""
SECRET_PATH_VARIABLES = (
    "AWS_SHARED_CREDENTIALS_FILE AWS_CONFIG_FILE AWS_WEB_IDENTITY_TOKEN_FILE AZURE_CONFIG_DIR "
    "AZURE_FEDERATED_TOKEN_FILE CLOUDSDK_CONFIG GOOGLE_APPLICATION_CREDENTIALS KUBECONFIG "
    "DOCKER_CONFIG GH_CONFIG_DIR GNUPGHOME NETRC XAUTHORITY FLYWHEEL_HIDE"
)
HOST_VARIABLES = (
    "SSH_AUTH_SOCK SSH_AGENT_PID SSH_ASKPASS GIT_ASKPASS GPG_AGENT_INFO GPG_TTY DOCKER_HOST "
    "CONTAINER_HOST DBUS_SESSION_BUS_ADDRESS DISPLAY WAYLAND_DISPLAY TMUX TMUX_PANE STY "
    "FLYWHEEL_HOME XDG_RUNTIME_DIR XDG_STATE_HOME OLDPWD"
)
MODEL_KEYS = (
    "_API_KEY",
    "FLYWHEEL_VAULT_PASSPHRASE",
    "ANTHROPIC_AUTH_TOKEN",
    "ANTHROPIC_CUSTOM_HEADERS",
    "AWS_BEARER_TOKEN_BEDROCK",
)

UNATTENDED = {
    "PAGER": "cat",
    "GIT_PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "TERM": "dumb",
    "NO_COLOR": "1",
    "npm_config_update_notifier": "false",
    "PYTHONUNBUFFERED": "1",
    "PYTHON_BASIC_REPL": "1",
}

CACHES = {
    "PIP_CACHE_DIR": "pip",
    "UV_CACHE_DIR": "uv",
    "npm_config_cache": "npm",
    "PNPM_HOME": "pnpm",
    "YARN_CACHE_FOLDER": "yarn",
    "YARN_GLOBAL_FOLDER": "yarn-berry",
    "BUN_INSTALL_CACHE_DIR": "bun",
    "DENO_DIR": "deno",
    "GOCACHE": "go-build",
    "GOMODCACHE": "go-modules",
    "GRADLE_USER_HOME": "gradle",
    "NUGET_PACKAGES": "nuget",
    "CCACHE_DIR": "ccache",
    "CLANG_MODULE_CACHE_PATH": "clang",
}
PROJECT_CACHES = {
    "RUFF_CACHE_DIR": "ruff",
    "MYPY_CACHE_DIR": "mypy",
    "HYPOTHESIS_STORAGE_DIRECTORY": "hypothesis",
    # pytest puts its cache here. `-o cache_dir` would fail where the cache is switched off.
    "TOX_ENV_DIR": "pytest",
}
"""These lie in the project, unless commands may not write it or a variable names another place."""
TOOLCHAINS = {
    "RUSTUP_HOME": ".rustup",
    "PYENV_ROOT": ".pyenv",
    "UV_PYTHON_INSTALL_DIR": ".local/share/uv/python",
}
"""Named by their real paths, which builds record: the scratch home's ends with the session."""


def user_home(env: Mapping[str, str]) -> Path | None:
    folder = user_folder(env)
    return folder.resolve() if folder else None


def account_home() -> list[Path]:
    """The home that the system lists for this account, which HOME need not name."""
    if sys.platform != "win32":
        import pwd

        with contextlib.suppress(KeyError):
            return [Path(pwd.getpwuid(os.getuid()).pw_dir)]
    return []


def pnpm_store(env: Mapping[str, str], user: Path) -> Path:
    """Return where the user's pnpm keeps its store, unless its settings name a place."""
    usual = user / ("Library" if sys.platform == "darwin" else ".local/share")
    return Path(env.get("PNPM_HOME") or Path(env.get("XDG_DATA_HOME") or usual, "pnpm"), "store")


def secret_paths(env: Mapping[str, str], flywheel_home: Path) -> list[Path]:
    """List the resolved paths where keys are kept. They need not exist."""
    paths = [flywheel_home]
    for user in {*filter(None, [user_home(env)]), *account_home()}:
        paths += (user / name for name in SECRET_PATHS.split())
        paths += (user / "Library/Application Support" / name for name in APPLICATION_SECRETS)
    if config := env.get("XDG_CONFIG_HOME"):
        names = (name for name in SECRET_PATHS.split() if name.startswith(".config/"))
        paths += (Path(config, name.removeprefix(".config/")) for name in names)
    if cargo := env.get("CARGO_HOME"):
        paths += (Path(cargo, name) for name in ("credentials", "credentials.toml"))
    for name in SECRET_PATH_VARIABLES.split():
        paths += (Path(part) for part in env.get(name, "").split(os.pathsep) if os.path.isabs(part))
    found = set(_resolved(map(str, paths))) - {os.devnull}  # A common way to say "no credentials".
    return [*map(Path, sorted(found))]


def _resolved(paths: Iterable[str]) -> Iterator[str]:
    """Follow their links. Most are missing and share a folder, which is then resolved once."""
    real = cache(os.path.realpath)
    for path in paths:
        folder, name = os.path.split(path)
        is_plain = name != os.pardir and not os.path.lexists(path)
        yield os.path.join(real(folder), name) if is_plain else real(path)


def named_paths(env: Mapping[str, str]) -> list[Path]:
    """The files and folders that variables such as PATH and VIRTUAL_ENV point to."""
    paths = {
        Path(part)
        for name, value in env.items()
        for part in value.split(os.pathsep)
        if os.path.isabs(part)
        and (os.path.isdir(part) or os.path.isfile(part))
        # Apart from a few toolchains, /run holds the host's sockets and secrets.
        and (name == "PATH" or not os.path.realpath(part).startswith("/run/"))
    }
    return sorted(paths)


def without_model_keys(env: Mapping[str, str], settings: Settings) -> dict[str, str]:
    """Remove model keys from the environment of a run on the host.

    The user's other credentials stay, since it needs them to push or deploy.
    """
    custom = {name for provider in settings.providers.values() for name in provider.key_variables}
    return {
        name: value
        for name, value in env.items()
        if not name.endswith(MODEL_KEYS) and name not in custom and value != settings.api_key
    }


def without_secrets(env: Mapping[str, str], settings: Settings) -> dict[str, str]:
    """Remove secrets from a sandboxed command's environment, except those named in passEnv."""
    dropped = {*HOST_VARIABLES.split(), *SECRET_PATH_VARIABLES.split()}
    passed = (name for name in settings.pass_env if name in env and _may_be_passed(name))
    return {
        name: value
        for name, value in without_model_keys(env, settings).items()
        if name not in dropped and not is_secret_name(name)
    } | {name: env[name] for name in passed}


def withheld(env: Mapping[str, str], settings: Settings) -> list[str]:
    """The variables that commands do not get, and that are worth naming in passEnv.

    A model provider's key never is: it would let a command spend the user's money.
    """
    keys = {row.key_env for row in BACKENDS.values()} | set(MODEL_KEYS)
    keys |= {other for row in BACKENDS.values() for other in row.synonyms}
    keys |= {name for provider in settings.providers.values() for name in provider.key_variables}
    lost = env.keys() - without_secrets(env, settings).keys() - keys
    return sorted(n for n in lost if env[n] not in ("", settings.api_key) and _may_be_passed(n))


def _may_be_passed(name: str) -> bool:
    """Flywheel's own secrets open all the others, and the host's services are out of reach."""
    return not name.startswith("FLYWHEEL_") and name not in HOST_VARIABLES.split()


def tidy(env: Mapping[str, str]) -> dict[str, str]:
    """Keep git from changing the repository when it was only asked to look at it."""
    # Git's upkeep runs on after the command, and would be killed half-way.
    quiet = {"gc.auto": "0", "maintenance.auto": "false", "core.fsmonitor": "false"}
    return with_git_settings({**env, "GIT_OPTIONAL_LOCKS": "0"}, quiet)


def with_git_settings(env: Mapping[str, str], settings: Mapping[str, str]) -> dict[str, str]:
    """Add git settings to an environment, after any that it already gives."""
    given = env.get("GIT_CONFIG_COUNT", "")
    first = int(given) if given.isdecimal() else 0
    added = {"GIT_CONFIG_COUNT": str(first + len(settings))}
    for number, (key, value) in enumerate(settings.items(), first):
        added |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
    return {**env, **added}


def short_name(scratch: Path) -> Path:
    """Return the short path of a link to a scratch folder's `tmp`, for sockets' length limit."""
    return Path("/tmp", f".{scratch.name}")


def _temporary(scratch: Path) -> Path:
    with contextlib.suppress(OSError):
        link = short_name(scratch)
        # Any user can make that name first.
        if link.lstat().st_uid == scratch.stat().st_uid and link.readlink() == scratch / "tmp":
            return link
    return scratch / "tmp"


def redirected(
    env: Mapping[str, str], scratch: Path, cache: Path, cargo: Path, read_only: bool = False
) -> dict[str, str]:
    """Point the home, temporary files and package caches at places that can be written."""
    moved = {name: cache / folder for name, folder in CACHES.items()}
    for name, folder in PROJECT_CACHES.items():
        if read_only or name in env:
            moved[name] = cache / folder
    moved |= dict.fromkeys(("TMPDIR", "TEMP", "TMP"), _temporary(scratch))
    # Without this, pnpm keeps its locks in a folder of /tmp that the user's own pnpm has made.
    moved["XDG_RUNTIME_DIR"] = scratch / "run"
    moved |= {"HOME": scratch / "home", "XDG_CACHE_HOME": cache, "CARGO_HOME": cargo}
    spellings = {name.upper() for name in moved}
    kept = {name: value for name, value in env.items() if name.upper() not in spellings}
    user = user_home(env)
    for name, folder in TOOLCHAINS.items():
        if name not in env:
            moved[name] = user / folder if user and (user / folder).is_dir() else cache / folder
    maven = f"{env.get('MAVEN_OPTS', '')} -Dmaven.repo.local={cache / 'maven'}".strip()
    # No hard link can cross a mount. Landlock, which has none, lets uv link where that is safe.
    options = {"MAVEN_OPTS": maven, "UV_LINK_MODE": "copy"}
    if (scratch / "bin").is_dir():
        options["PATH"] = f"{scratch / 'bin'}{os.pathsep}{env.get('PATH', os.defpath)}"
    return kept | {name: str(path) for name, path in moved.items()} | options
