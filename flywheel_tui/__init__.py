"""The Flywheel application: command line and front ends."""
