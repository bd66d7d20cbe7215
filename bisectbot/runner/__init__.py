"""Running one trial in a sandbox, or replaying it from the run log."""
