"""`pp.qc`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._checks import check_choice, check_positive, examples
from .._data.columns import label_text
from .._data.cytometry import keys
from .._data.cytometry.events import check_adata
from .._data.cytometry.quality import FEWEST_EVENTS, REASONS, Channels, Decision, Inspection, suspected_dead
from .._data.objects import install
from .._data.records import digest, make_record
from .._data.sections import rows_by
from .._log import logger

_ALARMING_LOSS = 0.75


def qc(
    adata: AnnData,
    *,
    checks: Sequence[str] = REASONS,
    viability: str | None = None,
    bounds: Mapping[str, float] | None = None,
    copy: bool = False,
) -> AnnData | None:
    """Mark the events that are not single live cells, so that later steps leave them out. No row is dropped.

    Each sample is judged by itself, by the checks that its channels allow. :func:`topocell.pl.qc` shows each decision.

    Parameters
    ----------
    adata
        Compensated events, before or after :func:`topocell.pp.arcsinh`.
    checks
        The checks to make. They run in this order, and an event gets the first reason that applies:

        - ``"unstable"``: it came while a channel's level or the rate of events was far from the usual one.
        - ``"margin"``: it saturates a detector.
        - ``"bead"``: it has the metals of mass cytometry's calibration beads.
        - ``"debris"``: it lies under the valley of forward scatter, or has too little DNA.
        - ``"doublet"``: its pulse is too long for its height, or it has too much DNA.
        - ``"dead"``: it is bright in the viability stain.
    viability
        The channel or marker that stains dead cells. By default the one that is named like such a stain. One that
        only behaves like it is named in a warning, and removes nothing.
    bounds
        Your own bound for ``"bead"``, ``"debris"``, ``"doublet"`` or ``"dead"``, as an untransformed intensity. For
        doublets in flow cytometry, it is the pulse's width as a multiple of the usual one.
    copy
        Return a copy with the result, and leave the object alone.

    Returns
    -------
    AnnData or None
        Sets ``obs["qc"]``, which is ``"pass"`` or the reason, and ``uns["qc"]``, whose ``table`` has a row for each
        sample and check: its channels ``x`` and ``y``, the ``low`` and ``high`` bounds on ``x``, and ``n_failed``.

    Examples
    --------
    >>> import anndata, numpy as np
    >>> import topocell as tc
    >>> rng = np.random.default_rng(0)
    >>> adata = anndata.AnnData(rng.normal(0, 50, (2500, 3)))
    >>> adata.obs["FSC-A"] = np.r_[rng.normal(80_000, 6000, 2000), rng.uniform(5000, 25_000, 500)]
    >>> tc.pp.qc(adata)
    >>> adata.obs["qc"].value_counts().to_dict()
    {'pass': 2000, 'debris': 500}
    """
    check_adata(adata)
    checks, bounds = [checks] if isinstance(checks, str) else list(checks), dict(bounds or {})
    for check in checks:
        check_choice("checks", check, REASONS)
    for check, bound in bounds.items():
        check_choice("A key of bounds", check, REASONS[2:])
        check_positive(f"bounds[{check!r}]", bound)
    foreign = keys.QC in adata.obs and keys.QC not in adata.uns
    if foreign and not adata.obs[keys.QC].dropna().isin([keys.PASS, *REASONS]).all():
        raise ValueError(f"The result would replace your own column obs[{keys.QC!r}]. Rename it first.")
    found = Channels(adata)
    stain = "" if viability is None else found.resolve("viability", viability)

    verdicts, decisions, small = np.zeros(adata.n_obs, np.int8), [], []
    for name, rows in rows_by(adata.obs, keys.SAMPLE if keys.SAMPLE in adata.obs else None).items():
        sample = "all" if name is None else label_text(name)
        small += [sample] * (len(rows) < FEWEST_EVENTS)
        for decision in Inspection(found, rows, sample, stain, bounds).run(checks, verdicts):
            decisions.append((sample, *decision, int((verdicts[rows] == REASONS.index(decision.reason) + 1).sum())))
        if (lost := verdicts[rows].astype(bool).mean()) > _ALARMING_LOSS:
            logger.warning(f"{lost:.0%} of the events of {sample!r} fail the quality checks. Look at pl.qc.")
    table = pd.DataFrame(decisions, columns=["sample", *Decision._fields, "n_failed"])
    if unused := [check for check in bounds if check not in set(table["reason"])]:
        raise ValueError(f"bounds names {examples(unused)}, but that check is not in checks= or has no channel.")
    if small:
        logger.warning(f"Under {FEWEST_EVENTS} events, so not checked: {examples(small)}.")
    column = pd.Categorical.from_codes(verdicts, [keys.PASS, *REASONS]).remove_unused_categories()
    _report(column, [check for check in checks if check not in set(table["reason"])])

    entries: dict[str, Any] = {"table": table} if decisions else {}
    unchecked = "dead" in checks and "dead" not in set(table["reason"])
    if unchecked and (suspect := suspected_dead(found, np.flatnonzero(verdicts == 0))):
        entries["suspect"] = suspect
        logger.warning(
            f"{suspect['channel']!r} behaves like a stain for dead cells. If it is one, pass it as viability=. "
            "Until then its bright events stay in, and their populations are flagged."
        )

    params = {"checks": checks, "viability": viability, "bounds": bounds}
    record = make_record("qc", params, id=digest(verdicts), **entries)
    return install(adata, copy=copy, obs={keys.QC: column}, uns={keys.QC: record, keys.colors(keys.QC): None})


def _report(column: pd.Categorical, impossible: list[str]) -> None:
    shares = pd.Series(column).value_counts(normalize=True, sort=False)
    message = f"Quality of the events: {', '.join(f'{share:.1%} {name}' for name, share in shares.items())}."
    if impossible:
        message += f" No channel for the checks: {', '.join(impossible)}."
    logger.info(message + " If one stains dead cells, name it with viability=." * ("dead" in impossible))
