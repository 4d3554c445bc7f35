"""The full-screen face. It submits text to a session and draws the session's events."""

import os

# Textual reads this as it is imported. iTerm2 is reported to lose IME input under that protocol.
if "iTerm" in os.environ.get("TERM_PROGRAM", "") + os.environ.get("LC_TERMINAL", ""):
    os.environ.setdefault("TEXTUAL_DISABLE_KITTY_KEY", "1")
