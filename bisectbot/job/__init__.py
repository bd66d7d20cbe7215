"""One command from start to end: the place where the other packages meet."""
