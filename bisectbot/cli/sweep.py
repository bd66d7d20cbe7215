"""`bisectbot sweep`."""

import click


@click.group()
def sweep() -> None:
    """Run known repros on the newest build."""
