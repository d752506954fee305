"""The folder beside a store in which it is built, so that the store itself only ever exists whole."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ..outputs import locked

_MARKER = "topocell.lock"


@dataclass(frozen=True)
class Workspace:
    """The folders of one run."""

    final: Path

    @property
    def root(self) -> Path:
        """Holds everything below, and is removed when the run succeeds."""
        return self.final.with_name(f"{self.final.name}.partial")

    @property
    def molecules(self) -> Path:
        """The sorted molecules."""
        return self.root / "molecules"

    @property
    def run(self) -> Path:
        """What a resumed run can use: `store`, `done` and the fingerprint of the run that wrote them."""
        return self.root / "run"

    @property
    def store(self) -> Path:
        """The store being written."""
        return self.run / "store"

    @property
    def done(self) -> Path:
        """A file for each finished tile."""
        return self.run / "done"

    def resumes(self, fingerprint: str) -> bool:
        """Tell whether the same run was begun, and otherwise clear away the other run."""
        if (self.run / fingerprint).exists():
            return True
        if self.run.exists():
            # Renamed first: a kill while deleting must not leave part of a run under its fingerprint.
            shutil.rmtree(self.run.replace(self.molecules / "abandoned"))
        self.done.mkdir(parents=True)
        return False

    def begun(self, fingerprint: str) -> None:
        """Record that the empty store is ready for tiles."""
        (self.run / fingerprint).touch()

    def publish(self) -> None:
        """Move the finished store into place, and only then let go of the one that it replaces."""
        finished = self.store.replace(self.molecules / "finished")
        shutil.rmtree(self.run.replace(self.molecules / "spent"))
        if self.final.exists():
            self.final.replace(self.root / "replaced")
        finished.replace(self.final)

    def recover(self) -> None:
        """Put back a store whose replacement was interrupted."""
        if (replaced := self.root / "replaced").exists():
            if self.final.exists():
                shutil.rmtree(replaced)
            else:
                replaced.replace(self.final)


@contextmanager
def open_workspace(store: str | os.PathLike[str]) -> Iterator[Workspace]:
    """Hold a store's workspace. After a failure it keeps the finished tiles, if there are any."""
    if not isinstance(store, str | os.PathLike) or "://" in str(store):
        raise ValueError(f"store must be a local path, got {store!r}.")
    space = Workspace(Path(store).expanduser().resolve())
    if (
        space.root.exists()
        and not (space.root / _MARKER).exists()
        and (space.root.is_file() or any(space.root.iterdir()))
    ):
        raise FileExistsError(f"{space.root} is in the way of store={str(store)!r}, and topocell did not write it.")
    space.root.mkdir(parents=True, exist_ok=True)
    (space.root / _MARKER).touch()
    try:
        lock = locked(space.root / "lock", timeout=0)
    except TimeoutError:
        raise FileExistsError(
            f"Another run is writing {space.final}. If none is, delete {space.root / 'lock'}."
        ) from None
    try:
        space.recover()
        shutil.rmtree(space.molecules, ignore_errors=True)
        space.molecules.mkdir()
        yield space
    finally:
        shutil.rmtree(space.molecules, ignore_errors=True)
        space.recover()
        lock.release()
        if not space.run.exists():
            shutil.rmtree(space.root, ignore_errors=True)
