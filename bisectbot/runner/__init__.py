"""Runs a trial in a sandbox, or replays it from the run log."""
