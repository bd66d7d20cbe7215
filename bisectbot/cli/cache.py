"""`bisectbot cache`."""

from pathlib import Path

import click

from bisectbot.cli.shared import as_json, flags, output, say, write
from bisectbot.errors import as_machine_errors
from bisectbot.options import gather

_FLAGS = ("cache_dir", "cache_limit")


@click.group()
def cache() -> None:
    """Show or shrink the cache."""


@cache.command()
@flags(_FLAGS)
@output("json", "JSON")
def info(json_file: Path | None, **given: object) -> int:
    """Show what the cache holds."""
    from bisectbot.commands.cache import usage

    with as_machine_errors():
        found = usage(*_where(given))
    write(json_file, as_json(found))
    say(*found.lines)
    return 0


@cache.command()
@flags(_FLAGS)
@click.option("--all", "everything", is_flag=True, help="Evict all that no running job is using.")
def prune(everything: bool, **given: object) -> int:
    """Shrink the cache to its limit, and clear what killed jobs left."""
    from bisectbot.commands import cache
    from bisectbot.environments.cache_limit import in_bytes

    with as_machine_errors():
        freed = cache.prune(*_where(given), everything)
        say(f"Evicted {in_bytes(freed)}.", *cache.usage(*_where(given)).lines)
    return 0


def _where(given: dict[str, object]) -> tuple[Path, int | None]:
    from bisectbot.system.files import cache_root

    options = gather(given, {})
    return cache_root(options.cache_dir).resolve(), options.cache_limit
