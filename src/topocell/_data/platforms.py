"""What the spatial platforms call their columns, units and controls, and the one filter of molecules."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from .transcripts.keys import CONTROL, COUNT, GENE, LOW_QUALITY, NO_GENE, OTHER_SECTION

QUALITY_COLUMN = "qv"
IS_GENE_COLUMN = "is_gene"
MIN_QUALITY = 20
LATTICE = ["array_col", "array_row"]  # of Visium HD


_CONTROL_PATTERN = (
    r"(?i)^(?:blank[-_.\d]"  # Xenium and MERSCOPE; "blanks" is a fly gene
    r"|NegControl|UnassignedCodeword|DeprecatedCodeword|Intergenic_Region|antisense_"  # Xenium
    r"|NegPrb|Negative[-_ ]?\d|SystemControl|FalseCode)"  # CosMx
)


def is_control(names: Any) -> NDArray[np.bool_]:
    """Tell which feature names (a sequence of text or bytes) start like a vendor's control probe or unused codeword."""
    texts = names if isinstance(names, pa.Array) else pa.array(list(names), pa.string())
    return pc.match_substring_regex(texts, _CONTROL_PATTERN).fill_null(False).to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class Platform:
    """A platform's coordinate columns and their unit."""

    name: str
    x: str
    y: str
    unit: str | None = None
    microns_per_unit: float | None = None


# In order of preference: MERSCOPE files also have an x and a y, which are local to a field of view.
PLATFORMS = (
    Platform("Xenium", "x_location", "y_location", "µm", 1.0),
    Platform("MERSCOPE", "global_x", "global_y", "µm", 1.0),
    Platform("CosMx", "x_global_px", "y_global_px", "px", 0.12028),
    Platform("table", "x", "y"),
)


STEREO_SEQ = Platform("Stereo-seq", "x", "y", "spot", 0.5)


GEM_COUNTS = ("MIDCount", "MIDCounts", "UMICount", "UMICounts")


OTHER_NAMES = {
    GENE: ("gene", "geneName", "feature_name", "target", "gene_symbol", "symbol", "genes", "feature", "geneID"),
    COUNT: (*GEM_COUNTS, "count", "counts"),
    QUALITY_COLUMN: (QUALITY_COLUMN,),
    IS_GENE_COLUMN: (IS_GENE_COLUMN,),
}


_MAYBE_COUNTS = re.compile(
    r"(?i)n|(n|num|total|raw)?(umi|mid)s?(counts?)?|(n|num|total|raw|gene|molecule|transcript)counts?"
    r"|(n|num)(molecule|transcript)s|expression|freq(uency)?"
)

# The vendors' columns that put a molecule in a cell or a nucleus. `cell_id` is also cell_ID and CellID.
CELL_ID, IN_NUCLEUS = "cell_id", "overlaps_nucleus"
CELL_COLUMNS = (CELL_ID, "cell", "nucleus_id", "nucleus", IN_NUCLEUS, "CellComp")


def matching(names: Sequence[str], spelling: str) -> list[str]:
    """Return the names that equal a spelling but for letter case and the marks between words."""

    def bare(name: str) -> str:
        return re.sub(r"[\s_.#-]", "", str(name)).lower()

    return [name for name in names if bare(name) == bare(spelling)]


def column_for(role: str, names: Sequence[str]) -> list[str]:
    """Return the columns that have the most usual name for a gene, a count, a quality score or is_gene."""
    return next(filter(None, (matching(names, spelling) for spelling in OTHER_NAMES[role])), [])


def maybe_counts(names: Sequence[str]) -> str | None:
    """Return a column that could hold each row's molecules, but also a molecule's barcode or its cell's total."""
    return next((name for name in names if _MAYBE_COUNTS.fullmatch(re.sub(r"[\s_.#-]", "", str(name)))), None)


def filter_molecules(
    genes: pa.Array,
    codes: NDArray[np.integer],
    counts: NDArray[np.number],
    dropped: Counter[str],
    *,
    elsewhere: NDArray[np.bool_] | None = None,
    is_gene: Any = None,
    quality: Any = None,
    min_quality: float | None = None,
    drop_controls: bool = True,
) -> NDArray[np.bool_]:
    """Return which rows to keep, and count each other molecule under the first reason that applies.

    `codes` number the `genes`, with -1 for none. `elsewhere` marks other sections. A missing `is_gene` is no reason.
    """
    nameless, control = pc.equal(genes, "").to_numpy(zero_copy_only=False), is_control(genes) & drop_controls
    tests = [] if elsewhere is None else [(OTHER_SECTION, elsewhere)]
    if nameless.any() or codes.min(initial=0) < 0:
        tests.append((NO_GENE, np.append(nameless, True)[codes]))
    if control.any():
        tests.append((CONTROL, np.append(control, False)[codes]))
    if drop_controls and is_gene is not None:
        tests.append((CONTROL, ~pc.fill_null(is_gene.cast(pa.bool_()), True).to_numpy(zero_copy_only=False)))
    if min_quality and quality is not None:
        tests.append((LOW_QUALITY, ~(quality.to_numpy(zero_copy_only=False) >= min_quality)))
    keep = counts > 0
    for reason, failed in tests:
        dropped[reason] += round(float(counts[keep & failed].sum(dtype=float)))
        keep &= ~failed
    return keep
