"""From the first changed build to what changed in it."""
