"""A file's format, bytes and text, within the limits on size."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Callable
from pathlib import Path

from bs4.dammit import UnicodeDammit

from kge_keras.errors import UserError

LIMITS = {
    "bytes": 2_000_000_000,
    "rows": 50_000_000,
    "columns": 1_000,
    "cells": 200_000_000,
    "files": 10_000,
}
COMPRESSED = (".gz", ".bz2", ".xz")
UNPACKERS: dict[bytes, Callable] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ\0": lzma.open,
}
BROKEN = OSError, EOFError, zlib.error, lzma.LZMAError


def check_limits(source: object, **amounts: int) -> None:
    for unit, amount in amounts.items():
        if amount > LIMITS[unit]:
            raise UserError(f"{source} holds more than the limit of {LIMITS[unit]:,} {unit}.")


def stem_and_format(path: Path) -> tuple[str, str]:
    """("Facts", "csv") for `Facts.CSV.gz`."""
    if path.suffix.lower() in COMPRESSED:
        path = path.with_suffix("")
    return path.stem, path.suffix.lower().lstrip(".")


def read_bytes(path: Path, most: int = -1) -> bytes:
    """The content of a file, or its start, unpacked if it is compressed."""
    try:
        check_limits(path, bytes=path.stat().st_size)
        with path.open("rb") as file:
            opener = next((u for sign, u in UNPACKERS.items() if re.match(sign, file.peek())), None)
            unpacked, blocks = opener(file) if opener else file, []
            if most >= 0 or not opener:
                return unpacked.read(most)
            while block := unpacked.read(1 << 24):
                blocks.append(block)
                check_limits(f"{path}, unpacked,", bytes=unpacked.tell())
            return b"".join(blocks)
    except BROKEN as error:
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
