"""The `kge-keras` command: arguments and printing only."""

import io
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module

from kge_keras.cli.arguments import parser
from kge_keras.cli.interrupts import hear_interrupts
from kge_keras.errors import UserError
from kge_keras.io.downloads import require_source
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


def _check_inputs(args: Namespace) -> None:
    """Also loads the recipe. An update's may be the earlier run's, which the command reads."""
    earlier = getattr(args, "start_from", None)
    require_source(
        *(getattr(args, own, None) for own in ("data", "start_from", "add", "decisions"))
    )
    if hasattr(args, "recipe"):
        args.set = dict(args.set)
        # The minutes of `tune` are those of its search.
        keys = ["seed", "split", *(["encoder", "minutes"] if args.command == "train" else [])]
        args.set |= {key: own for key in keys if (own := getattr(args, key)) is not None}
        if args.recipe or not earlier:
            args.recipe = load_recipe(args.recipe or "default", args.set)
