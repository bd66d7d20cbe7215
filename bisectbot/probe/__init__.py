"""Running a repro in a venv, and reading what happened."""
