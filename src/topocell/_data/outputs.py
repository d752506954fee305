"""Writing files: whole or not at all, and only over what topocell wrote."""

import hashlib
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

ZARR, H5AD = ".zarr", ".h5ad"
_MARK = "topocell_output"
_METADATA = ("zarr.json", ".zattrs", ".zgroup", ".zmetadata", ".DS_Store")


def is_zarr(path: Path) -> bool:
    """Tell a zarr store of either version from any other folder."""
    return (path / "zarr.json").is_file() or (path / ".zgroup").is_file()


@contextmanager
def replacing(paths: Sequence[Path], beside: Path | None = None) -> Iterator[list[Path]]:
    """Yield a scratch path for each of `paths`, and then put all in their places. One left unwritten removes."""
    finals = [path.resolve() for path in paths]
    with ExitStack() as stack:
        drafts = [
            stack.enter_context(_scratch(beside or final)) / f"new{path.suffix}"
            for path, final in zip(paths, finals, strict=True)
        ]
        yield drafts
        with ExitStack() as undo:
            for draft, final in zip(drafts, finals, strict=True):
                if final.exists():
                    undo.callback(final.replace(draft.with_name("old")).replace, final)
                if draft.exists():
                    final.parent.mkdir(parents=True, exist_ok=True)
                    undo.callback(draft.replace(final).replace, draft)
            undo.pop_all()


@contextmanager
def staged(paths: Sequence[Path], *, inputs: Sequence[Path], overwrite: bool) -> Iterator[list[Path]]:
    """Write a command's outputs by `replacing`, never over an input or over anything but an earlier output."""
    for position, path in enumerate(paths):
        _check_apart(path, inputs, "the input")
        _check_apart(path, paths[:position], "the output")
    _check_replaceable(paths, overwrite)
    with replacing(paths) as drafts:
        yield drafts
        for draft in drafts:
            mark(draft)
        _check_replaceable(paths, overwrite)  # another run may have finished meanwhile


def mark(path: Path) -> None:
    """Note in a store or an h5ad file that topocell wrote it. Reports and pictures say so themselves."""
    import h5py
    import zarr

    if path.is_dir():
        zarr.open_group(path, mode="r+").attrs[_MARK] = _listing(path)
    elif path.suffix == H5AD:
        with h5py.File(path, "r+") as file:
            file.attrs[_MARK] = True


def is_marked(path: Path) -> bool:
    """Tell whether topocell wrote a file or store, and nobody has added to it or saved over it since."""
    import h5py
    import zarr

    if path.is_dir():
        return is_zarr(path) and zarr.open_group(path, mode="r").attrs.get(_MARK) == _listing(path)
    if not path.is_file():
        return False
    if h5py.is_hdf5(path):
        with h5py.File(path, "r") as file:
            return _MARK in file.attrs
    with path.open("rb") as file:
        head = file.read(1024)
    return b'name="generator" content="topocell"' in head or b"Software\0topocell" in head


def holds_only(store: Path, elements: Collection[str]) -> bool:
    """Tell whether a SpatialData store has nothing but these elements."""
    found = [
        entry for folder in (store, *store.glob("*/")) for entry in folder.iterdir() if entry.name not in _METADATA
    ]
    return all(entry.is_dir() and (entry.parent == store or entry.name in elements) for entry in found)


def locked(path: Path, timeout: float = -1) -> Any:
    """Acquire and return a lock. A cluster's file system may have no flock, and there the lock is a file."""
    from filelock import FileLock, SoftFileLock

    try:
        return FileLock(path, timeout).acquire().lock
    except TimeoutError:
        raise
    except OSError:
        if path.exists() and not path.stat().st_size:  # what the first try left
            path.unlink(missing_ok=True)
        return SoftFileLock(path, timeout).acquire().lock


def _listing(store: Path) -> str:
    files = [file for file in store.rglob("*") if file.name not in _METADATA and not file.is_dir()]
    listed = sorted(f"{file.relative_to(store).as_posix()} {file.lstat().st_size}" for file in files)
    return hashlib.sha256("\n".join(listed).encode(errors="replace")).hexdigest()[:16]


def _check_replaceable(paths: Sequence[Path], overwrite: bool) -> None:
    taken = [path for path in paths if path.exists() and not (path.is_dir() and not any(path.iterdir()))]
    # Release 0.1.0 left no marks, but its report names the output.
    pages = {path: path.read_text("utf-8", "replace") for path in taken if path.suffix == ".html" and path.is_file()}
    early = {path: page for path, page in pages.items() if "<footer>topocell 0.1.0," in page and not is_marked(path)}
    for path in taken:
        named = any(path.name in page for page in early.values())
        if not (is_marked(path) or path in early or (named and _is_plain_result(path))):
            raise FileExistsError(
                f"{path} is not an output of topocell, or has changed since, so it is never replaced. "
                "Choose another name."
            )
        if not overwrite:
            raise FileExistsError(f"{path} exists. Choose another name, or pass --overwrite.")


def _is_plain_result(path: Path) -> bool:
    ours = [element.name for element in path.glob("*/*") if element.name.startswith("topact") or element.name == "bins"]
    return path.is_file() or (path / "obs").is_dir() or (is_zarr(path) and holds_only(path, ours))


def write_table(adata: Any, path: Path) -> None:
    """Write an AnnData in the format that the name asks for."""
    import anndata

    with anndata.settings.override(allow_write_nullable_strings=True):
        (adata.write_zarr if path.suffix == ZARR else adata.write_h5ad)(path)


@contextmanager
def _scratch(final: Path) -> Iterator[Path]:
    # In the nearest folder that exists, so that a failure leaves no new ones.
    home = next(folder for folder in final.parents if folder.exists())
    try:
        folder = tempfile.TemporaryDirectory(prefix=".topocell-", dir=home)
    except OSError as error:
        raise OSError(f"Cannot write {final}: {error.strerror} ({home}).") from error
    with folder:
        yield Path(folder.name)


def _check_apart(path: Path, others: Sequence[Path], role: str) -> None:
    for other in others:
        ours, theirs = path.resolve(), other.resolve()
        if theirs.is_relative_to(ours) or (ours.is_relative_to(theirs) and (is_zarr(theirs) or not theirs.exists())):
            raise ValueError(f"Writing {path} would change {role} {other}. Choose another name.")
