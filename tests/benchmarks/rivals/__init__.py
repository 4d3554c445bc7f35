"""Flywheel beside other coding agents, against one instant scripted server, on Linux."""
