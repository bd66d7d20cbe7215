"""One result, rendered as text, Markdown and JSON."""
