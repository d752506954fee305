"""What a run's labels are called now, after the user has renamed, merged or corrected them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ..._colors import UNASSIGNED
from ..columns import as_labels, numbers_among
from .fields import given_numbers
from .keys import Keys


@dataclass(frozen=True)
class Naming:
    """The present names of the labels that a run gave."""

    renamed: list[str]
    """For each label of the run, the name that most of its spots have now."""
    seen: NDArray[np.bool_]
    """Which of those labels some spot still has."""
    names: list[str]
    """Each present name once, without ``"unassigned"``."""
    edited: NDArray[np.intp]
    """The rows that were given a name of their own."""

    @classmethod
    def of(cls, given: list[str], numbers: NDArray[np.integer], now: pd.Categorical) -> "Naming":
        """Compare the `numbers` among the `given` labels of some rows with their labels `now`."""
        present = [*now.categories, UNASSIGNED]  # which a missing value takes
        shape = len(given) + 1, len(present)
        cells = numbers.astype(np.int32) * shape[1] + np.where(now.codes < 0, shape[1] - 1, now.codes)
        pairs = np.bincount(cells, minlength=shape[0] * shape[1]).reshape(shape)
        in_place = shape[0] == len(now.categories) and all(
            new == old or new not in given for old, new in zip(given, present, strict=False)
        )

        renamed = []
        for number, (name, counts) in enumerate(zip(given, pairs, strict=False)):
            if not counts.any():
                renamed.append(present[number] if in_place and not pairs[:, number].any() else name)
            else:
                renamed.append(name if name in present and counts[present.index(name)] else present[counts.argmax()])
        strays = np.array([*renamed, UNASSIGNED], object)[:, None] != np.array(present, object)
        edited = np.flatnonzero(strays.ravel()[cells]) if pairs[strays].any() else np.empty(0, np.intp)
        names = [name for name in dict.fromkeys([*renamed, *present]) if name != UNASSIGNED]
        return cls(renamed, pairs[:-1].sum(axis=1) > 0, names, edited)

    @property
    def numbers(self) -> NDArray[np.int16]:
        """For each number of the run, none included, the number among the present names."""
        return numbers_among([*self.renamed, UNASSIGNED], self.names)

    def since(self, earlier: Sequence[str]) -> dict[str, str] | None:
        """Return the new name of each label, given an earlier `renamed`; or `None` if some were merged or removed."""
        pairs = {(str(old), new) for old, new, seen in zip(earlier, self.renamed, self.seen, strict=True) if seen}
        pairs.add((UNASSIGNED, UNASSIGNED))
        if {new for old, new in pairs if new != old} & set(earlier):  # a name now means something else
            return None
        return dict(pairs) if len(pairs) == len(dict(pairs)) == len({new for _, new in pairs}) else None


def naming_of(obs: pd.DataFrame, keys: Keys, given: list[str], rows: Any = slice(None)) -> Naming:
    """Compare the labels of some rows of a table of spots with those that the run gave."""
    return Naming.of(given, given_numbers(obs, keys, given)[rows], as_labels(obs[keys.label])[rows])
