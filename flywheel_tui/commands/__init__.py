"""Subcommands other than `code`."""
