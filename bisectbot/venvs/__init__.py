"""Throwaway venvs, resolved and installed by uv."""
