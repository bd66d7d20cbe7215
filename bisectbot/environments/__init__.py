"""Resolving a build's packages with uv, and assembling throwaway venvs from a shared store of wheels."""
