"""Locates a bug inside a compiler on one build, by switching parts of that compiler off."""
