"""A seeded campaign of faults against the installed command. docs/limits.md describes it."""
