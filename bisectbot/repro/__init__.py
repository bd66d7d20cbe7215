"""Reads a repro, which is a script or a command: its source, header, imports and files."""
