"""Slash commands. They publish data; front ends draw it."""
