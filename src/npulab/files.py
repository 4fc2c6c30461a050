"""Reading inputs and writing outputs, so that nothing is lost or left half written."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from npulab.errors import InputError
from npulab.units import format_bytes

StrPath = str | os.PathLike[str]

Contents = bytes | str | Path  # a Path stands for that file's bytes

MAX_FILE_BYTES = 2 << 30
MAX_TEXT_BYTES = 512 << 20
# Lists the files that npulab wrote into a folder: the only ones that it may replace or remove.
MANIFEST = ".npulab-files.json"


@contextmanager
def _explained(action: str, path: StrPath, mend: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"cannot {action}: {error.strerror}", path=path, mend=mend) from error


def read_bytes(path: StrPath, *, limit: int = MAX_FILE_BYTES) -> bytes:
    with _explained("be read", path, "check the path"):
        size = Path(path).stat().st_size
        if size > limit or Path(path).is_char_device():
            raise InputError(
                f"the file is larger than the limit of {format_bytes(limit)} for its kind",
                path=path,
                mend="check that it is the right file, or split it",
            )
        return Path(path).read_bytes()


def read_text(path: StrPath, *, limit: int = MAX_TEXT_BYTES) -> str:
    """UTF-8 text, without its byte-order mark and with every line ending in a line feed."""
    try:
        text = read_bytes(path, limit=limit).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise InputError(
            "this is not UTF-8 text", path=path, place=f"line {line}", mend="save it as UTF-8"
        ) from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


def file_hash(path: StrPath) -> str:
    with _explained("be read", path, "check the path"), Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def inside(folder: StrPath, name: str, *, path: StrPath, place: str | None = None) -> Path:
    """The file `name` that the input `path` refers to, which must lie within `folder`."""
    target = None if "\0" in name else (Path(folder) / name).resolve()
    if target is None or not target.is_relative_to(Path(folder).resolve()):
        raise InputError(
            f"'{name}' lies outside the input's folder",
            path=path,
            place=place,
            mend="copy the file beside the input and refer to it by name",
        )
    return target


def _is_input(target: Path, inputs: Iterable[StrPath]) -> bool:
    return target.exists() and any(Path(each).exists() and target.samefile(each) for each in inputs)


def _refuse_input(target: Path, inputs: Iterable[StrPath]) -> None:
    if _is_input(target, inputs):
        raise InputError("this is an input", path=target, mend="choose another place for --out")


_WRITE_MEND = "choose a writable place with free space"


def _stage(target: Path, data: Contents) -> None:
    if isinstance(data, Path):
        shutil.copyfile(data, target)
    else:
        target.write_bytes(data.encode() if isinstance(data, str) else data)


def write_file(path: StrPath, data: Contents, *, inputs: Iterable[StrPath] = ()) -> None:
    """Write one file, whole or not at all, unless it is one of `inputs`."""
    target = Path(path)
    _refuse_input(target, inputs)
    with _explained("be written", path, _WRITE_MEND):
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".npulab-") as staging:
            staged = Path(staging) / "file"
            _stage(staged, data)
            staged.replace(target)


def _manifest(folder: Path) -> dict[str, str]:
    path = folder / MANIFEST
    if not path.exists():
        return {}
    try:
        written = dict(json.loads(read_text(path)))
    except (ValueError, TypeError) as error:
        raise InputError("is damaged", path=path, mend="choose another folder") from error
    for name in written:
        inside(folder, name, path=path)
    return written


def _swap(staged: Path, folder: Path, names: list[str], stale: list[str]) -> None:
    # The last file vouches for the others, so a process killed here leaves none to trust.
    for name in [*stale, names[-1]]:
        (folder / name).unlink(missing_ok=True)
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (staged / name).replace(folder / name)


def write_folder(
    path: StrPath, files: Mapping[str, Contents], *, kind: str, inputs: Iterable[StrPath] = ()
) -> None:
    """Write `files` into a folder, replacing what an earlier output of this `kind` left there.

    Everything is staged first, so a full disk changes nothing. Files that npulab did not write,
    and `inputs`, are never replaced or removed.
    """
    folder, inputs = Path(path), list(inputs)
    written = _manifest(folder)
    for name in files:
        target = inside(folder, name, path=folder)
        _refuse_input(target, inputs)
        if target.exists() and name not in written:
            raise InputError(
                "exists, and npulab did not write it",
                path=folder / name,
                mend="move it away, or choose another folder for --out",
            )
    stale = [
        name
        for name, owner in written.items()
        if owner == kind and name not in files and not _is_input(folder / name, inputs)
    ]
    manifest = {name: owner for name, owner in written.items() if name not in stale}
    contents = {MANIFEST: json.dumps(manifest | dict.fromkeys(files, kind)), **files}
    with _explained("be written", path, _WRITE_MEND):
        exists = folder.exists()
        folder.parent.mkdir(parents=True, exist_ok=True)
        beside = folder if exists else folder.parent
        with tempfile.TemporaryDirectory(dir=beside, prefix=".npulab-") as staging:
            staged = Path(staging) / "folder"
            for name, data in contents.items():
                (staged / name).parent.mkdir(parents=True, exist_ok=True)
                _stage(staged / name, data)
            if not exists:
                staged.replace(folder)
                return
            # Ctrl-C reaches the main thread alone, which waits for the swap on its way out.
            with ThreadPoolExecutor() as other_thread:
                other_thread.submit(_swap, staged, folder, list(contents), stale).result()
