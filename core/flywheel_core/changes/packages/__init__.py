"""Giving a checkout or a worktree its own copy of the installed packages."""
