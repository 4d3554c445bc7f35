"""Where the user types: an editor with history, and a menu of commands and paths."""
