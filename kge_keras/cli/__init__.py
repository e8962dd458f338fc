"""The `kge-keras` command: arguments and printing only."""

import io
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module

from kge_keras.cli.arguments import parser
from kge_keras.cli.interrupts import hear_interrupts
from kge_keras.downloads import require_data
from kge_keras.errors import UserError
from kge_keras.recipes import load_recipe


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command. A user's mistake gives one message and the status 2."""
    arguments = parser().parse_args(argv)
    hear_interrupts()
    if isinstance(sys.stdout, io.TextIOWrapper):  # Windows redirects to a code page of few letters
        sys.stdout.reconfigure(encoding="utf-8")
    try:
        _check_inputs(arguments)
        # Imported only now, so that --help and a mistake in typing answer at once.
        getattr(import_module(f"kge_keras.cli.{arguments.module}"), arguments.command)(arguments)
        sys.stdout.flush()
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt as interrupt:
        print(f"\n{str(interrupt) or 'Stopped.'}", file=sys.stderr)
        return 130
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0


def _check_inputs(arguments: Namespace) -> None:
    if getattr(arguments, "data", None) is not None:
        require_data(arguments.data)
    if hasattr(arguments, "recipe") and not getattr(arguments, "start_from", None):
        load_recipe(arguments.recipe or "default", dict(arguments.set))
