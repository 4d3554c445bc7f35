"""Front ends without a screen. None imports Textual."""
