"""The commands that start a server and ask it."""

import os
import shutil
import signal
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pandas as pd

from kge_keras.cli import printing
from kge_keras.cli.printing import tell
from kge_keras.errors import UserError
from kge_keras.io.cells import TRIPLE
from kge_keras.io.questions import read_questions, refusal
from kge_keras.io.versions import require_versions
from kge_keras.run.startup import import_tensorflow, messages_only
from kge_keras.serving import stock

os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its errors reach the user as messages


def serve(args: Namespace) -> None:
    folder = Path(os.path.abspath(args.folder))  # not resolved, so a link keeps its own name
    require_versions(folder)
    name = args.model or folder.name

    def ready(address: str) -> None:
        print(f"Serving {name} at {address}", flush=True)

    with _until_stopped():
        if program := shutil.which(stock.PROGRAM):
            tell(f"Starting {program}.")
            stock.serve(folder, name, args.host, args.port, ready)
        else:
            tell(f"{stock.PROGRAM} is not on the PATH, so this is the preview server (gRPC only).")
            import_tensorflow()
            from kge_keras.serving import preview

            preview.serve(folder, name, args.host, args.port, ready, tell)


def query(args: Namespace) -> None:
    given = {part: label for part in TRIPLE if (label := getattr(args, part)) is not None}
    tasks = [given, args.file, args.embed, args.status, args.metadata]
    if sum(map(bool, tasks)) != 1 or len(given) == 1:
        raise UserError(
            "Give two or three of --head, --relation and --tail, or else one of --file, --embed, "
            "--status and --metadata."
        )
    if args.context and len(given) != 2 and not args.file:
        raise UserError("--context is for a question that leaves out its head or its tail.")
    questions = read_questions(args.file) if args.file else pd.DataFrame([given])
    if args.support and (questions.shape[1] < 3 or (questions == "").any(axis=None)):
        raise UserError("--support is for whole triples: give a head, a relation and a tail.")
    with messages_only():
        from kge_keras.serving.client import Client

    options = {k: getattr(args, k) for k in ("version", "deadline", "tls", "ca", "certificate")}
    with Client(args.server, args.model, **options) as client:
        if args.status or args.metadata:
            table = client.status() if args.status else client.metadata()
        elif args.embed:
            table = client.embed(args.embed).reset_index()
        elif args.support:
            return printing.emit(client.support(questions), None, args.json)
        elif len(given) == 2:
            table = client.predict(**given, k=args.k, context=args.context)
        elif (questions != "").all(axis=None) and not args.context:
            table = client.score(questions)
        else:
            table = client.predict_many(questions, args.k, args.context)
    if len(given) == 3 and (error := table["error"][0]):
        raise refusal(error, given)
    tell(*questions.attrs.get("notes", ()))
    if args.file:
        printing.unanswered(table)
    if args.file or args.embed:
        printing.emit(table, None, args.json)
    elif len(given) == 2:
        printing.answers(table, args.json)
    else:
        printing.show(table, args.json)


@contextmanager
def _until_stopped() -> Iterator[None]:
    """Ctrl-C and SIGTERM are the usual ways to stop a server, so they end it in good order."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            yield
    finally:
        signal.signal(signal.SIGTERM, previous)
