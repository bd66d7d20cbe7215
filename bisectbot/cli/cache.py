"""`bisectbot cache`."""

import click


@click.group()
def cache() -> None:
    """Show or shrink the cache."""
