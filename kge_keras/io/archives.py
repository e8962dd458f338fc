"""Zip and tar archives, unpacked within the limits on size."""

import io
import tarfile
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from kge_keras.errors import UserError
from kge_keras.io.files import BROKEN, check_limits, read_bytes

ARCHIVES = ("zip", "tar", "tgz", "tbz2", "txz")


def unpack(archive: Path, folder: Path) -> None:
    """Write the archive's visible files side by side into `folder`."""
    try:
        for member, content in _members(archive):
            # Only the last part of the name is used, so nothing can land elsewhere.
            name = PurePosixPath(member.replace("\\", "/")).name.replace(":", "_")
            if name.startswith("."):
                continue
            if (folder / name).exists():
                raise UserError(f"{archive} holds more than one {name}. Unpack it, and choose.")
            (folder / name).write_bytes(content)
    # A zip file that is encrypted, or packed in an unknown way, raises a RuntimeError.
    except (*BROKEN, zipfile.BadZipFile, tarfile.TarError, RuntimeError) as error:
        raise UserError(f"{archive} is not a readable archive: {error}.") from error


@contextmanager
def unpacked(archive: Path) -> Iterator[Path]:
    """A temporary folder of the archive's files. Errors name the archive in its place."""
    with tempfile.TemporaryDirectory() as folder:
        unpack(archive, Path(folder))
        try:
            yield Path(folder)
        except UserError as error:
            raise UserError(str(error).replace(folder, str(archive))) from error


def _members(archive: Path) -> Iterator[tuple[str, bytes]]:
    content, whole = io.BytesIO(read_bytes(archive)), f"{archive}, unpacked,"
    if content.getvalue().startswith(b"PK"):
        zipped = zipfile.ZipFile(content)
        entries = [entry for entry in zipped.infolist() if not entry.is_dir()]
        check_limits(whole, bytes=sum(entry.file_size for entry in entries), files=len(entries))
        yield from ((entry.filename, zipped.read(entry)) for entry in entries)
    else:
        with tarfile.open(fileobj=content, mode="r:") as tar:
            members = [member for member in tar if member.isfile()]
            check_limits(whole, bytes=sum(member.size for member in members), files=len(members))
            yield from ((m.name, file.read()) for m in members if (file := tar.extractfile(m)))
