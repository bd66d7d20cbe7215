"""Reads package indexes, and the metadata of their wheels, without downloading whole wheels."""
