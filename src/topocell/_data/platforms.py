"""What the spatial platforms call their controls, quality scores and tissue sections."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

QUALITY_COLUMN = "qv"
IS_GENE_COLUMN = "is_gene"
MIN_QUALITY = 20

# Fields of view are not listed: they share one coordinate system, whereas sections overlap.
SECTION_COLUMNS = (
    *(
        stem + suffix
        for stem in ("section", "slice", "sample", "slide", "library")
        for suffix in ("", "_id", "id", "_name")
    ),
    "tissue_section",
    "brain_section_label",
)

_CONTROL_PATTERN = (
    r"(?i)^(?:blank[-_.\d]"  # Xenium and MERSCOPE; "blanks" is a fly gene
    r"|NegControl|UnassignedCodeword|DeprecatedCodeword|Intergenic_Region|antisense_"  # Xenium
    r"|NegPrb|Negative[-_ ]?\d|SystemControl|FalseCode)"  # CosMx
)


def is_control(names: Any) -> NDArray[np.bool_]:
    """Tell which feature names (a sequence of text or bytes) start like a vendor's control probe or unused codeword."""
    texts = names if isinstance(names, pa.Array) else pa.array(list(names), pa.string())
    return pc.match_substring_regex(texts, _CONTROL_PATTERN).fill_null(False).to_numpy(zero_copy_only=False)
