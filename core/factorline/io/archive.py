"""List the files of a directory or a zip archive by name."""

import os
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from factorline.errors import InputError

MAX_UNPACKED_BYTES = 4 * 2**30
MAX_MEMBERS = 400_000


def list_directory_members(directory: Path) -> dict[str, Path]:
    """Return the files under `directory` by relative name, sorted, without system and editor files."""
    names = (
        Path(root, file).relative_to(directory).as_posix() for root, _, files in os.walk(directory) for file in files
    )
    return {
        sanitize_name(name): directory / name
        for name in sorted(names)
        if _is_content_file(name) and (directory / name).is_file()
    }


def extract_zip_members(path: Path, name: str, temporary_directory: Path) -> dict[str, Path]:
    """Return the members by name. They are extracted to numbered files, so no name can escape the directory."""
    try:
        with zipfile.ZipFile(path) as archive:
            entries = {entry.filename: entry for entry in archive.infolist() if not entry.is_dir()}
            names = sorted(filter(_is_content_file, entries))
            # A member yields no more than its declared size.
            if sum(entries[member].file_size for member in names) > MAX_UNPACKED_BYTES or len(names) > MAX_MEMBERS:
                raise InputError(
                    f"{name} unpacks to more than the limit of {MAX_UNPACKED_BYTES / 2**30:g} GiB "
                    f"or {MAX_MEMBERS:,} files. Split it."
                )
            common_prefix = names[0].partition("/")[0] + "/" if names else ""
            common_prefix = common_prefix if all(member.startswith(common_prefix) for member in names) else ""
            members = {
                member.removeprefix(common_prefix): temporary_directory / f"member-{index}"
                for index, member in enumerate(names)
            }
            for member, target in zip(names, members.values(), strict=True):
                if entries[member].flag_bits & 1:
                    raise InputError(f"{name} is protected by a password. Pack it again without one.")
                with archive.open(entries[member]) as member_stream, target.open("wb") as output:
                    shutil.copyfileobj(member_stream, output)
            return members
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise InputError(f"{name} is a damaged or incomplete zip file: {error}.") from None


@contextmanager
def pack_if_directory(path: Path) -> Iterator[Path]:
    """Yield `path`, or for a directory a temporary zip whose bytes depend only on its files' names and contents."""
    if not path.is_dir():
        yield path
        return
    with tempfile.TemporaryDirectory(prefix="factorline-") as temporary_directory:
        target = Path(temporary_directory, f"{path.resolve().name}.zip")
        with zipfile.ZipFile(target, "w") as archive:
            for name, file in list_directory_members(path).items():
                archive.writestr(zipfile.ZipInfo(f"corpus/{name}"), file.read_bytes(), zipfile.ZIP_DEFLATED, 1)
        yield target


def sanitize_name(name: str) -> str:
    """Replace the undecodable bytes that a file name may contain."""
    return name.encode(errors="replace").decode()


def _is_content_file(name: str) -> bool:
    return not any(part.startswith((".", "~$", "__MACOSX")) and part.strip(".") for part in name.split("/"))
