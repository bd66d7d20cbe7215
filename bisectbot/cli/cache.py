"""The command line of `bisectbot cache`. Each command imports its own code, so that `--help` starts quickly."""

from pathlib import Path

import click

from bisectbot.cli.shared import as_json, option_flags, output_option, print_lines, write_output
from bisectbot.errors import as_machine_errors
from bisectbot.options import gather

_FLAGS = ("cache_dir", "cache_limit")


@click.group()
def cache() -> None:
    """Show or shrink the cache."""


@cache.command()
@option_flags(_FLAGS)
@output_option("json", "JSON")
def info(json_file: Path | None, **flag_values: object) -> int:
    """Show what the cache holds."""
    from bisectbot.commands.cache import measure_cache

    with as_machine_errors():
        root, limit = _root_and_limit(flag_values)
        usage = measure_cache(root, limit)
    write_output(json_file, as_json(usage))
    print_lines(*usage.lines)
    return 0


@cache.command()
@option_flags(_FLAGS)
@click.option("--all", "everything", is_flag=True, help="Evict everything that no running job is using.")
def prune(everything: bool, **flag_values: object) -> int:
    """Shrink the cache to its limit, and remove what killed jobs left behind."""
    from bisectbot.commands.cache import measure_cache, prune_cache
    from bisectbot.environments.cache_limit import format_size

    with as_machine_errors():
        root, limit = _root_and_limit(flag_values)
        evicted = prune_cache(root, limit, everything)
        print_lines(f"Evicted {format_size(evicted)}.", *measure_cache(root, limit).lines)
    return 0


def _root_and_limit(flag_values: dict[str, object]) -> tuple[Path, int | None]:
    from bisectbot.system.files import cache_root

    options = gather(flag_values, {})
    return cache_root(options.cache_dir).resolve(), options.cache_limit
