"""Public benchmarks by name: downloaded once, verified and cached."""

import csv
import os
import sys
import tempfile
from pathlib import Path

from kge_keras.errors import UserError

SOURCES = Path(__file__).with_suffix(".tsv")
CACHE_VARIABLE = "KGE_KERAS_CACHE"


def sources(optional: bool = False) -> dict[str, dict[str, str]]:
    """For each benchmark, the SHA-256 of each address of its facts.

    The `optional` addresses give names and concepts. They are pinned to a commit, with no checksum.
    """
    found: dict[str, dict[str, str]] = {}
    for row in csv.DictReader(SOURCES.read_text().splitlines(), delimiter="\t"):
        if bool(row["sha256"]) != optional:
            found.setdefault(row["name"], {})[row["url"]] = row["sha256"]
    return found


def require_source(data: object, start_from: object, add: object, decisions: object) -> None:
    """Refuse a training that has nothing to learn from."""
    is_amended = add is not None or decisions is not None
    if is_amended and not start_from:
        raise UserError("--add and --decisions change a finished run: give it as --from.")
    if start_from and data is None and not is_amended:
        raise UserError("An update needs --decisions, --add, or the whole graph as --data.")
    require_data(data)


def require_data(data: object) -> None:
    """Refuse a name that leads to no data."""
    if not isinstance(data, str | Path):
        return
    if data == "":
        raise UserError("The name of the data is empty. Give a file, a folder or a benchmark.")
    if not Path(data).expanduser().exists() and str(data).lower() not in sources():
        known = ", ".join(sorted(sources()))
        raise UserError(f"{data} is not a file, a folder or a benchmark ({known}).")


def cache_folder() -> Path:
    import pooch

    return Path(os.environ.get(CACHE_VARIABLE) or pooch.os_cache("kge_keras")).expanduser()


def fetch(name: str, notes: list[str]) -> Path:
    """The folder that holds the benchmark's files, downloaded if it is not there yet."""
    import pooch

    from kge_keras.io.benchmark_names import write_side_files

    cache = cache_folder()
    pooch.get_logger().setLevel("WARNING")
    if not (folder := cache / name).is_dir():
        print(f"Downloading {name} to {folder}", file=sys.stderr)
        try:
            _download(sources()[name], folder)
        except (OSError, ValueError) as error:  # pooch reports a wrong checksum as a ValueError.
            raise UserError(
                f"Cannot download {name} to {cache} (set {CACHE_VARIABLE} to use another folder): "
                f"{error}\nYou can also fetch {', '.join(sources()[name])} yourself, and give the "
                "folder that holds the unpacked files."
            ) from error
    if not (folder / "names.tsv").exists():
        try:
            if (extras := sources(optional=True).get(name)) and not (folder / "about").is_dir():
                _download(extras, folder / "about")
            write_side_files(folder)
        except (OSError, ValueError) as error:
            notes.append(f"The display names and concepts of {name} could not be fetched: {error}")
    return folder


def _download(addresses: dict[str, str], folder: Path) -> None:
    """The folder gets its name only when complete, so a broken download leaves nothing."""
    import pooch

    from kge_keras.io.archives import unpack

    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        (draft := Path(scratch, "unpacked")).mkdir()
        for url, sha256 in addresses.items():
            checksum = f"sha256:{sha256}" if sha256 else None
            download = Path(pooch.retrieve(url, checksum, url.split("/")[-1], scratch))
            if download.name.endswith((".zip", ".tar.gz")):
                unpack(download, draft)
            else:
                download.rename(draft / download.name)
        if not folder.is_dir():  # Another run may have finished first.
            draft.rename(folder)
