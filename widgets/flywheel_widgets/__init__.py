"""Flywheel's panes: data in, messages out."""
