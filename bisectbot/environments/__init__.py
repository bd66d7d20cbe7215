"""Resolves a build's packages with uv, and assembles temporary venvs from a shared store of unpacked wheels.

`Resolver` (in `resolve`) produces an `Environment`, and `VenvPool` (in `pool`) provides a venv for it.
"""
