"""The entry point of `bisectbot`, and the commands that concern the machine: `doctor` and `cache`.

Each command imports its own code when it is called, so that `--help` starts quickly.
"""

import os
import signal
import sys
from pathlib import Path

import click

from bisectbot.cli import follow_up, github, read, search, sweep
from bisectbot.cli.flags import CACHE_OPTIONS, WHEEL_SOURCE_OPTIONS, option_flags, output_option
from bisectbot.cli.output import as_json, print_lines, write_output
from bisectbot.errors import BisectbotError, as_machine_errors
from bisectbot.options import gather
from bisectbot.report.render import columns
from bisectbot.system.files import cache_root
from bisectbot.text import plain


@click.group(
    commands=[
        *(search.run, search.check, search.builds, follow_up.locate, follow_up.verify, follow_up.venv),
        *(read.read, sweep.sweep, github.github),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="bisectbot")
def cli() -> None:
    """Find the torch, Torch-TensorRT, torchao or ModelOpt build in which a bug appeared or was fixed.

    A POINT is a release (2.7.0), a date (2025-07-06), a nightly's version, `nightly`, `latest`, `rc`,
    git:REF or pr:N.
    Every option can also be set by an environment variable, such as BISECTBOT_TORCH_URL.
    """


@cli.command()
@option_flags((*WHEEL_SOURCE_OPTIONS, "sandbox"))
def doctor(**given: object) -> int:
    """Check the GPU, the driver, Pythons, the compiler, the sandbox, indexes and disk."""
    from bisectbot.commands.doctor import diagnose

    rows = diagnose(gather(given, {}))
    print_lines(*columns(rows))
    return 3 if any(state == "failed" for _, state, _ in rows) else 0


@cli.group()
def cache() -> None:
    """Show or shrink the cache."""


@cache.command()
@option_flags(CACHE_OPTIONS)
@output_option("json", "JSON")
@as_machine_errors()
def info(json_file: Path | None, **given: object) -> int:
    """Show what the cache holds."""
    from bisectbot.commands.cache import measure_cache

    options = gather(given, {})
    usage = measure_cache(cache_root(options.cache_dir).resolve(), options.cache_limit)
    write_output(json_file, as_json(usage))
    print_lines(*usage.lines)
    return 0


@cache.command()
@option_flags(CACHE_OPTIONS)
@click.option("--all", "everything", is_flag=True, help="Evict everything that no running job is using.")
@as_machine_errors()
def prune(everything: bool, **given: object) -> int:
    """Shrink the cache to its limit, and remove what killed jobs left behind."""
    from bisectbot.commands.cache import measure_cache, prune_cache
    from bisectbot.environments.cache_limit import format_size

    options = gather(given, {})
    root, limit = cache_root(options.cache_dir).resolve(), options.cache_limit
    print_lines(f"Evicted {format_size(prune_cache(root, limit, everything))}.", *measure_cache(root, limit).lines)
    return 0


def main() -> None:
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, signal.default_int_handler)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        status = cli.main(prog_name="bisectbot", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        status = 2
    except BisectbotError as error:
        click.echo(f"bisectbot: {plain(str(error))}", err=True)
        status = error.exit_status
    except (click.Abort, KeyboardInterrupt):
        click.echo("bisectbot: interrupted. Run the same command to resume.", err=True)
        sys.stdout.flush()
        os._exit(130)  # A thread may be waiting on a stalled index, and Python would wait for it.
    sys.exit(status)
