"""Runs known repros on each new build, bisects what changed, and reports it. `run.py` is the place to start."""
