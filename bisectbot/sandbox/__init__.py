"""Confining a run: what it may see, and the two ways of holding it to that."""
