"""A script: its text, header and imports."""
