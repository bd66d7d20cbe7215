"""A package's git history, and how its commits relate to its wheels."""
