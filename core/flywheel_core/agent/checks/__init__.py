"""The check gate: a turn is done when the project's own checks say so."""

from flywheel_core.agent.checks.turn import Checks

__all__ = ["Checks"]
