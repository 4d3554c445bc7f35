"""What panes ask of the application."""

from textual.message import Message


class RunCommand(Message):
    """Submit this slash command line to the session."""

    def __init__(self, text: str) -> None:
        super().__init__()
        self.text = text


class JumpTo(Message):
    """Show the place in the conversation where this ledger entry was made."""

    def __init__(self, seq: int) -> None:
        super().__init__()
        self.seq = seq
