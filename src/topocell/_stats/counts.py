"""Two groups' shares of counted events."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from .groups import compare_two


def compare_shares(
    counts: list[pd.Series], totals: list[pd.Series], alpha: float, covariates: list[pd.DataFrame] | None
) -> dict[str, Any]:
    """Test the log2 odds of each sample's count, as `compare_two` does, but never beyond what the counts can show.

    Few events can agree between samples by luck, so the error is at least that of counting them.
    """
    # The half event is in proportion to a sample's size, so that a count of zero has the same odds in every sample.
    half = 0.5 / np.concatenate(totals).mean()
    odds = [np.log2((own / total + half) / (1 - own / total + half)) for own, total in zip(counts, totals, strict=True)]
    row = compare_two(odds[0], odds[1], True, "t", alpha, covariates)
    if len(paired := counts[0].index.intersection(counts[1].index)):
        counts, totals = [own[paired] for own in counts], [own[paired] for own in totals]
    shares = [float((own / total).mean()) for own, total in zip(counts, totals, strict=True)]
    pooled = np.concatenate(counts).sum() / np.concatenate(totals).sum()
    variances = [
        (1 / (total * pooled + 0.5) + 1 / (total * (1 - pooled) + 0.5)).mean() / len(total) for total in totals
    ]
    error, difference = np.sqrt(sum(variances)) / np.log(2), row["difference"]
    margin = error * stats.norm.isf(alpha / 2)
    return row | {
        "mean_group": shares[0],
        "mean_reference": shares[1],
        "ci_low": np.minimum(row["ci_low"], difference - margin),
        "ci_high": np.maximum(row["ci_high"], difference + margin),
        "p_value": np.maximum(row["p_value"], 2 * stats.norm.sf(abs(difference) / error)),
    }
