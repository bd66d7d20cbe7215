"""The entry point of the `bisectbot` command. It turns errors into messages and exit statuses."""

import os
import signal
import sys

import click

from bisectbot.cli import cache, github, search, sweep
from bisectbot.errors import BisectbotError
from bisectbot.text import plain


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="bisectbot")
def cli() -> None:
    """Find the torch, Torch-TensorRT or torchao build in which a bug appeared or was fixed.

    A POINT is a release (2.7.0), a date (2025-07-06), a nightly's version, `nightly` or `latest`.
    Every option can also be set by an environment variable, such as BISECTBOT_TORCH_URL.
    """


for command in (search.run, search.check, search.builds, search.doctor, sweep.sweep, github.github, cache.cache):
    cli.add_command(command)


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
