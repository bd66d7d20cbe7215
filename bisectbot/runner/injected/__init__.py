"""Modules that are copied into each venv and run inside the repro's process. They must work on Python 3.8."""
