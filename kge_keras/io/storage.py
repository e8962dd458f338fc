"""Files that are either whole or absent, whenever the process stops."""

import os
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from kge_keras.errors import UserError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A hidden sibling to write, which takes the place of `path` once it is complete."""
    draft = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield draft
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise UserError(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        if draft.is_file():
            draft.unlink()


@contextmanager
def reading(path: Path) -> Iterator[Path]:
    """Turns a failure to parse one of our own files into a message that names it."""
    try:
        yield path
    except (OSError, ValueError, EOFError, KeyError, TypeError, zipfile.BadZipFile) as error:
        raise UserError(f"{path} is missing, cut short or damaged ({error}).") from error


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make a folder if need be, and keep other processes out of it. A dead one holds no lock."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / ".lock").acquire(blocking=False)
    except filelock.Timeout:
        raise UserError(f"Another process is writing to {folder}.") from None
    except OSError as error:
        raise UserError(f"Cannot write {folder}: {error.strerror}.") from error
    with lock:
        yield


def save_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def save_arrays(path: Path, /, *arrays: np.ndarray, **named: Any) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, *arrays, **named)


def load_arrays(path: Path) -> dict[str, np.ndarray]:
    """By name, in the order of saving."""
    with reading(path), path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
        return dict(stored)
