"""Answers computed from saved ledgers."""
