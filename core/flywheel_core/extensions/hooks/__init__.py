"""Programs of the user's that run when something happens, in Claude Code's format."""

from flywheel_core.extensions.hooks.hook import Hook, HookSet
from flywheel_core.extensions.hooks.loading import load_hooks

__all__ = ["Hook", "HookSet", "load_hooks"]
