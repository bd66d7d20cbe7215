"""The command line of `bisectbot cache`. Each command imports its own code, so that `--help` starts quickly."""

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
def info(json_file: Path | None, **flag_values: object) -> int:
    """Show what the cache holds."""
    from bisectbot.commands.cache import measure_cache

    with as_machine_errors():
        root, limit = _root_and_limit(flag_values)
        usage = measure_cache(root, limit)
    write(json_file, as_json(usage))
    say(*usage.lines)
    return 0


@cache.command()
@flags(_FLAGS)
@click.option("--all", "everything", is_flag=True, help="Evict everything that no running job is using.")
def prune(everything: bool, **flag_values: object) -> int:
    """Shrink the cache to its limit, and remove what killed jobs left behind."""
    from bisectbot.commands.cache import measure_cache, prune_cache
    from bisectbot.environments.cache_limit import format_size

    with as_machine_errors():
        root, limit = _root_and_limit(flag_values)
        evicted = prune_cache(root, limit, everything)
        say(f"Evicted {format_size(evicted)}.", *measure_cache(root, limit).lines)
    return 0


def _root_and_limit(flag_values: dict[str, object]) -> tuple[Path, int | None]:
    from bisectbot.system.files import cache_root

    options = gather(flag_values, {})
    return cache_root(options.cache_dir).resolve(), options.cache_limit
