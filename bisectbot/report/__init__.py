"""Turns findings into a `Result`, and renders that as text, Markdown and JSON."""
