"""The project's files: paths, change sets, diffs and undo."""
