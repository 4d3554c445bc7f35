from flywheel_widgets.conversation.pane import ConversationPane

__all__ = ["ConversationPane"]
