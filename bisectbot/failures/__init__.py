"""Describes what a run did, and decides whether its failure is the bug. Nothing here starts a process."""
