"""A file's format, bytes and text, within the limits on size."""

import gzip
import zlib
from pathlib import Path

from bs4.dammit import UnicodeDammit

from kge_keras.errors import UserError

LIMITS = {"bytes": 2_000_000_000, "rows": 50_000_000, "columns": 1_000, "cells": 200_000_000}


def check_limits(source: object, **amounts: int) -> None:
    for unit, amount in amounts.items():
        if amount > LIMITS[unit]:
            raise UserError(f"{source} holds more than the limit of {LIMITS[unit]:,} {unit}.")


def stem_and_format(path: Path) -> tuple[str, str]:
    """("Facts", "csv") for `Facts.CSV.gz`."""
    if path.suffix.lower() == ".gz":
        path = path.with_suffix("")
    return path.stem, path.suffix.lower().lstrip(".")


def read_bytes(path: Path) -> bytes:
    """The content of a file, unpacked if it is gzipped."""
    try:
        check_limits(path, bytes=path.stat().st_size)
        with path.open("rb") as file:
            if not file.peek(2).startswith(b"\x1f\x8b"):
                return file.read()
            unpacked, blocks = gzip.GzipFile(fileobj=file), []
            while block := unpacked.read(1 << 24):
                blocks.append(block)
                check_limits(f"{path}, unpacked,", bytes=unpacked.tell())
            return b"".join(blocks)
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise UserError(f"Cannot read {path}: {cause}.") from error


def read_utf8(path: Path, notes: list[str]) -> bytes:
    """The text of a file as UTF-8, which takes up to four times less memory than a `str`."""
    decoded = UnicodeDammit(read_bytes(path) or b"\n", user_encodings=["utf-8", "windows-1252"])
    text = (decoded.unicode_markup or "").encode()
    if b"\0" in text or decoded.contains_replacement_characters:
        raise UserError(
            f"{path} holds NUL characters or other bytes that are not text. Save it as UTF-8, or "
            "give its name the ending of its format, such as .xlsx or .parquet."
        )
    if not (decoded.original_encoding or "utf").startswith("utf"):
        notes.append(f"{path.name} is not UTF-8, and was read as {decoded.original_encoding}.")
    check_limits(path, rows=max(text.count(b"\n"), text.count(b"\r")))
    return text
