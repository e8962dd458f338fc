"""The folder of numbered versions that a server watches."""

import errno
from pathlib import Path

from kge_keras.errors import UserError

# Answers to a question. Every reply has room for all, even where the graph has fewer entities.
DEFAULT_K, MAX_K = 10, 100_000


def versions(folder: Path) -> dict[int, Path]:
    return {int(p.name): p for p in folder.iterdir() if p.name.isascii() and p.name.isdecimal()}


def require_versions(folder: Path) -> None:
    if (folder / "saved_model.pb").exists():
        raise UserError(f"{folder} is one version. Give the folder above it, {folder.parent}.")
    if not folder.is_dir() or not versions(folder):
        raise UserError(
            f"{folder} holds no numbered version. Give a folder such as saved_models/NAME, which "
            "`kge-keras train` and `kge-keras export` write to."
        )


def publish(draft: Path) -> Path:
    """Rename `draft` to the next number in its folder, so that it appears whole or not at all."""
    while True:
        try:
            return draft.rename(draft.with_name(str(max(versions(draft.parent), default=0) + 1)))
        except OSError as error:
            # Another export took that number first.
            if error.errno not in (errno.EEXIST, errno.ENOTEMPTY):
                raise
