from flywheel_widgets.diff.pane import DiffPane, DiffView

__all__ = ["DiffPane", "DiffView"]
