"""Tiny wheels, and loopback servers that lay them out as the real indexes do."""
