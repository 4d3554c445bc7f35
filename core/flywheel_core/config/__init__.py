"""Settings, project trust, keys and secrets."""
