"""Outputs are built in a scratch folder beside their place, and moved there only when all are whole."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

ZARR, H5AD = ".zarr", ".h5ad"


def is_zarr(path: Path) -> bool:
    """Tell a zarr store of either version from any other folder."""
    return (path / "zarr.json").is_file() or (path / ".zgroup").is_file()


def destinations(output: Path, report: Path | None) -> tuple[Path, Path]:
    """Return the paths of the result and of its report."""
    if output.suffix not in (ZARR, H5AD):
        raise ValueError(f"--output must end in {ZARR} or {H5AD}, got {str(output)!r}.")
    return output, report or output.with_suffix(".html")


@contextmanager
def staged(paths: Sequence[Path], *, inputs: Sequence[Path], overwrite: bool) -> Iterator[list[Path]]:
    """Yield a scratch path for each of `paths`, and put what was written there in their place."""
    finals = [path.resolve() for path in paths]
    for position, (path, final) in enumerate(zip(paths, finals, strict=True)):
        _check_apart(path, inputs, "the input")
        _check_apart(path, paths[:position], "the output")
        _check_free(final, overwrite)
    with ExitStack() as stack:
        # In the nearest folder that exists, so that a failure leaves no new ones.
        homes = [next(folder for folder in final.parents if folder.exists()) for final in finals]
        folders = [stack.enter_context(_scratch(home, final)) for home, final in zip(homes, finals, strict=True)]
        drafts = [folder / f"new{path.suffix}" for folder, path in zip(folders, paths, strict=True)]
        yield drafts
        with ExitStack() as undo:
            for draft, final in zip(drafts, finals, strict=True):
                _check_free(final, overwrite)  # another run may have finished meanwhile
                final.parent.mkdir(parents=True, exist_ok=True)
                if final.exists():
                    undo.callback(final.replace(draft.with_name("old")).replace, final)
                undo.callback(draft.replace(final).replace, draft)
            undo.pop_all()


def write_table(adata: Any, path: Path) -> None:
    """Write an AnnData in the format that the name asks for."""
    import anndata

    with anndata.settings.override(allow_write_nullable_strings=True):
        (adata.write_zarr if path.suffix == ZARR else adata.write_h5ad)(path)


@contextmanager
def _scratch(home: Path, final: Path) -> Iterator[Path]:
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


def _check_free(path: Path, overwrite: bool) -> None:
    if path.exists() and not path.is_file() and not is_zarr(path):
        if not path.is_dir() or any(path.iterdir()):
            raise FileExistsError(f"{path} is neither a file nor a zarr store, so it is never replaced.")
    elif path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another name, or pass --overwrite.")
