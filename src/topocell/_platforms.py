"""What the spatial platforms call their controls, quality scores and tissue sections."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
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

CONTROL_PATTERN = (
    r"(?i)^(?:blank[-_.\d]"  # Xenium and MERSCOPE; "blanks" is a fly gene
    r"|NegControl|UnassignedCodeword|DeprecatedCodeword|Intergenic_Region|antisense_"  # Xenium
    r"|NegPrb|Negative[-_ ]?\d|SystemControl|FalseCode)"  # CosMx
)


def is_control(names: Iterable[Any]) -> NDArray[np.bool_]:
    """Tell which feature names (text or bytes) start like a vendor's control probe or unused codeword."""
    texts = (name.decode() if isinstance(name, bytes) else str(name) for name in names)
    match = re.compile(CONTROL_PATTERN).match
    return np.array([match(text) is not None for text in texts], dtype=bool)
