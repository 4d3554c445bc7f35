"""The panels that put a `Question` to the user, just above the prompt."""
