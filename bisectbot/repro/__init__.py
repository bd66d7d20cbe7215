"""A script or a command: its text, header, imports and files."""
