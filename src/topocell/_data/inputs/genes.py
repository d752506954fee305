"""Matching a slide's genes with a reference's."""

from collections.abc import Iterable
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ..._checks import check_key, examples

Identifiers = dict[str, pa.Array]
"""The names of some genes in each naming system at hand, the primary one first."""

NAMES = "names"
_ENSEMBL_VERSION = r"^(ENS[A-Z]*\d{6,})\.\d+$"


class Match(NamedTuple):
    """Each gene's number among the shared genes, or -1. Genes of one name share a number."""

    slide: NDArray[np.int32]
    reference: NDArray[np.int32]
    n_shared: int
    how: str


def as_text(names: Iterable[Any]) -> pa.Array:
    """Return names (text, bytes or numbers) as Arrow text, with missing ones empty."""
    index = names if isinstance(names, pd.Index) else pd.Index(list(names))
    if index.inferred_type not in ("string", "bytes"):
        index = pd.Index(["" if pd.isna(name) else str(name) for name in index], dtype=object)
    array = pa.array(index, from_pandas=True)
    array = array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array
    return pc.utf8_trim_whitespace(array.cast(pa.string()).fill_null(""))


def identifiers_of(var: pd.DataFrame, gene_key: str | None = None) -> Identifiers:
    """Return the index and every column of `var` that could name genes, or just the column `gene_key`."""
    if gene_key is not None:
        check_key("gene_key", gene_key, list(var.columns), "reference.var")
        return {f"var[{gene_key!r}]": as_text(pd.Index(np.asarray(var[gene_key], object)))}
    found = {NAMES: as_text(var.index)}
    for name, column in var.items():
        if column.dtype.kind in "OUT" and column.nunique() > column.count() / 2:
            found[f"var[{name!r}]"] = as_text(pd.Index(np.asarray(column, object)))
    return found


def best_match(slide: Identifiers, reference: Identifiers) -> Match:
    """Match on the pair of identifiers that overlaps best."""
    matches = [
        _match(ours, theirs, our_name if our_name == their_name else f"its {our_name} and the reference's {their_name}")
        for (our_name, ours), (their_name, theirs) in product(slide.items(), reference.items())
    ]
    return max(matches, key=lambda match: int((match.slide >= 0).sum()))


def match_genes(slide: Identifiers, reference: Identifiers, where: str) -> Match:
    """Match a reference's genes, and refuse too small an overlap."""
    best = best_match(slide, reference)
    ours, theirs = next(iter(slide.values())), next(iter(reference.values()))
    fewer = min(len(ours), len(theirs))
    if best.n_shared < max(2, min(10, fewer / 2), min(100, fewer / 20)):
        overlap = f"Only {best.n_shared}" if best.n_shared else "None"
        raise ValueError(
            f"{overlap} of the {len(ours):,} genes in {where} ({examples(ours[:6].to_pylist())}) "
            f"{'are' if best.n_shared > 1 else 'is'} among the {len(theirs):,} of the reference "
            f"({examples(theirs[:6].to_pylist())}). Check that the species agree, and that reference.var holds the "
            "same kind of gene name in its index or a column (gene_key=)."
        )
    return best


def numbered(names: pa.Array) -> tuple[NDArray[np.int32], pa.Array]:
    """Return each name's number among the distinct names, and those in order of appearance."""
    encoded = names.dictionary_encode()
    return encoded.indices.to_numpy(), encoded.dictionary


def places(names: pa.Array, among: pa.Array) -> NDArray[np.int32]:
    """Return where each name is among others, or -1."""
    return pc.index_in(names, among).fill_null(-1).to_numpy()


def _match(ours: pa.Array, theirs: pa.Array, how: str) -> Match:
    if any(pc.any(pc.starts_with(names, "ENS")).as_py() for names in (ours, theirs)):
        ours, theirs = (pc.replace_substring_regex(names, _ENSEMBL_VERSION, r"\1") for names in (ours, theirs))
    # Exact names first, since some genes differ by case alone.
    exact = pc.is_in(ours, theirs)
    if not pc.all(exact).as_py():
        ours, theirs = (
            pc.if_else(same, names, pc.binary_join_element_wise(pc.utf8_upper(names), "", "\t"))
            for same, names in ((exact, ours), (pc.is_in(theirs, ours), theirs))
        )
    shared = theirs.filter(pc.and_(pc.is_in(theirs, ours), pc.invert(pc.is_in(theirs, pa.array(["", "\t"]))))).unique()
    if caseless := pc.sum(pc.ends_with(shared, "\t")).as_py():
        how += f", {caseless:,} of them ignoring case"
    return Match(places(ours, shared), places(theirs, shared), len(shared), how)
