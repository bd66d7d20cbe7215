"""Reads a package's git history, and relates its commits to its wheels."""
