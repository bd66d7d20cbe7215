"""`bisectbot github`."""

import click


@click.group()
def github() -> None:
    """Act on GitHub events."""
