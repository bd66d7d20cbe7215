"""Installs and runs candidates, and gives verdicts on them. Every stage works through this."""
