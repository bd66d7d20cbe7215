"""The GitHub bot: an event, its command, the issue's text, and the comment that answers."""
