"""The paths that configure Flywheel or make git run code. Changing one always asks."""

from flywheel_core.model.actions import Action
from flywheel_core.model.patterns import regex

# Windows drops dots and spaces at the end of a name, and macOS drops these invisible characters.
_IGNORED = regex(r"[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]|(?<![. ])[. ]++(?=/)")
_CONFIGURATION = regex(
    r"/\.(?:flywheel|flywheel-profile\.json|claude|mcp\.json|husky|githooks|gitconfig)/"
)
_GIT = regex(
    r"/\.git/$|\.git/(?:worktrees/[^/]+/|modules/(?:(?!refs/|logs/)[^/]+/)+?)?"
    r"(?:hooks/(?![^/]+\.sample/$)|(?:config|config\.worktree|commondir|info/attributes)/$)"
)
# Published packages often ship their authors' settings, which nothing reads from there.
_INSTALLED = regex(r"/(?:node_modules|site-packages)/")


def protected(action: Action) -> tuple[str, ...]:
    """The targets of a write that need a person in every mode."""
    if action.effect != "write":
        return ()
    return tuple(
        target.path
        for target in action.targets
        if _is_protected(target.path) or (target.named and _is_protected(target.named))
    )


def _is_protected(path: str) -> bool:
    path = _IGNORED.sub("", f"/{path}/".casefold())
    if found := _CONFIGURATION.search(path):
        return not _INSTALLED.search(path, 0, found.start() + 1) or bool(_GIT.search(path))
    return ".git/" in path and bool(_GIT.search(path))
