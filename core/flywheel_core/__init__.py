"""Flywheel's headless core. Start with `flywheel_core.session.Session`."""
