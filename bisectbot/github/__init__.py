"""Talking to GitHub: its API, comments under an issue, and the Actions runner."""
