"""The `/bisect` bot: from an issue comment to the reply."""
