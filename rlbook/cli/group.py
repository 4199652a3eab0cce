"""The command group, its error reporting, and the options that its commands share."""

import inspect
import io
import sys
from pathlib import Path
from typing import Any

import click
import gymnasium as gym

from rlbook.cli import flags

_INPUT_ERRORS = (ValueError, TypeError, OSError, MemoryError, FloatingPointError, ImportError)


class _Commands(click.Group):
    """Reports invalid input in one line. An error raised in other code keeps its traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # As in `rlbook list | head`, which Click ends without a message.
            raise
        except (*_INPUT_ERRORS, gym.error.Error) as error:
            raised_in = inspect.trace(0)[-1].frame.f_globals.get("__name__", "")
            if not isinstance(error, OSError) and not raised_in.startswith(("rlbook.", "gymnas")):
                raise
            raise click.ClickException(str(error)) from None


def add_number_option(flag: str, annotation: Any, help: str, default: str | None = None) -> Any:
    """Create an option that accepts 30000, 30_000, 30,000 or 3e4."""

    def parse_text(_context: click.Context, _option: click.Parameter, text: str | None) -> Any:
        return None if text is None else flags.parse_value(flag, text, annotation)

    return click.option(
        flag, metavar="N", default=default, show_default=True, callback=parse_text, help=help
    )


@click.group(cls=_Commands)
def main() -> None:
    """Train and watch the book's agents. An environment id may be `module:Name-v0`."""
    sys.path.append(str(Path.cwd()))  # So that such a module is found in the current directory.
    if isinstance(sys.stdout, io.TextIOWrapper):  # cp1252, for one, lacks the equations' symbols.
        sys.stdout.reconfigure(errors="namereplace")
