"""Public benchmarks by name: downloaded once, verified and cached."""

import csv
import os
import sys
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from kge_keras.errors import UserError

SOURCES = Path(__file__).with_suffix(".tsv")
CACHE_VARIABLE = "KGE_KERAS_CACHE"


def sources() -> dict[str, dict[str, str]]:
    """For each benchmark, the SHA-256 of each of its addresses."""
    found: dict[str, dict[str, str]] = {}
    for row in csv.DictReader(SOURCES.read_text().splitlines(), delimiter="\t"):
        found.setdefault(row["name"], {})[row["url"]] = row["sha256"]
    return found


def require_data(data: object, is_update: bool = False) -> None:
    """Refuse a name that leads to no data."""
    if data is None and is_update:
        raise UserError("An update needs the graph as it now stands: give --data.")
    if not isinstance(data, str | Path):
        return
    if data == "":
        raise UserError("The name of the data is empty. Give a file, a folder or a benchmark.")
    if not Path(data).expanduser().exists() and str(data).lower() not in sources():
        known = ", ".join(sorted(sources()))
        raise UserError(f"{data} is not a file, a folder or a benchmark ({known}).")


def fetch(name: str) -> Path:
    """The folder that holds the benchmark's files, downloaded if it is not there yet."""
    import pooch

    cache = Path(os.environ.get(CACHE_VARIABLE) or pooch.os_cache("kge_keras")).expanduser()
    folder = cache / name
    if folder.is_dir():
        return folder
    print(f"Downloading {name} to {folder}", file=sys.stderr)
    pooch.get_logger().setLevel("WARNING")
    try:
        cache.mkdir(parents=True, exist_ok=True)
        # The folder gets its name only when complete, so a broken download leaves nothing.
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            unpacked = Path(scratch, "unpacked")
            unpacked.mkdir()
            for url, sha256 in sources()[name].items():
                download = pooch.retrieve(url, f"sha256:{sha256}", url.split("/")[-1], scratch)
                for member, content in _members(Path(download)):
                    # Only the last part of the name is used, so nothing can land elsewhere.
                    if not (file_name := PurePosixPath(member).name).startswith("."):
                        (unpacked / file_name).write_bytes(content)
            if not folder.is_dir():  # Another run may have finished first.
                unpacked.rename(folder)
    except (OSError, ValueError) as error:  # pooch reports a wrong checksum as a ValueError.
        raise UserError(
            f"Cannot download {name} to {cache} (set {CACHE_VARIABLE} to use another folder): "
            f"{error}\nYou can also fetch {', '.join(sources()[name])} yourself, and give the "
            "folder that holds the unpacked files."
        ) from error
    return folder


def _members(download: Path) -> Iterator[tuple[str, bytes]]:
    if download.suffix == ".zip":
        with zipfile.ZipFile(download) as zipped:
            yield from ((m.filename, zipped.read(m)) for m in zipped.infolist() if not m.is_dir())
    elif download.name.endswith(".tar.gz"):
        with tarfile.open(download) as tar:
            for member in tar:
                if member.isfile() and (file := tar.extractfile(member)):
                    yield member.name, file.read()
    else:
        yield download.name, download.read_bytes()
