"""Access to GitHub: the REST client, comments under an issue, and the Actions runner."""
