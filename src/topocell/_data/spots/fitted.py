"""What the model found on a slide, as entries of the record and in the log."""

from typing import Any

import numpy as np
import pandas as pd

from ..._checks import examples
from ..._log import logger
from ..._spots.constants import CONSTANTS
from ..._spots.fit import Fit
from ..._spots.summary import Summary
from ..inputs.priors import Known
from ..inputs.source import Source
from . import keys as names
from .planning import Job, summary_of

_NAMED_MEMBERS = 4


def describe_fit(source: Source, known: Known, jobs: list[Job]) -> dict[str, Any]:
    """Return the record's entries about the types and the model, and warn where it does not describe the slide."""
    warn_of_misfit(jobs, decides=known.model.local is None)
    summary, members = summary_of(jobs, known.model), jobs[0].plan.rule.members
    genes, seen = np.array(source.genes.to_pylist(), object), summary.profiles.any(axis=0)
    cell_types = with_new_names(known.cell_types, [genes[own] for own in summary.genes[len(known.cell_types) :]])
    _report(known, cell_types, summary)
    return {
        names.CELL_TYPES: cell_types,
        names.LABELS: _label_names(cell_types, known.broader, members, summary),
        names.MEMBERS: members,
        names.TYPES: {
            "share": summary.shares,
            "support": summary.support,
            "genes": np.array([", ".join(genes[own]) for own in summary.genes], object),
            "learnt": np.arange(len(cell_types)) >= len(known.cell_types),
            "confused": summary.confused,
        },
        names.PROFILES: {"genes": genes[seen], "values": summary.profiles.T[seen]},
        names.SLIDE: _of_sections(jobs),
        names.FITS: _of_steps(jobs),
        names.UNKNOWN: _of_unknown(genes, summary, jobs),
        names.CONSTANTS: {"names": np.array(CONSTANTS._fields, object), "values": np.array(CONSTANTS, float)},
    }


def with_new_names(given: list[str], genes: list[Any]) -> list[str]:
    """Add a name for each learnt type, from its number and its chief genes."""
    cell_types = list(given)
    for number, own in enumerate(genes, 1):
        name = f"{'new' if given else 'type'} {number}" + f": {' '.join(own[:2])}" * bool(len(own))
        while name in cell_types:
            name += " (learnt)"
        cell_types.append(name)
    return cell_types


def _report(known: Known, cell_types: list[str], summary: Summary) -> None:
    n_given, n_new = len(known.cell_types), known.model.n_new
    new, share = examples(map(repr, cell_types[n_given:]), 8), summary.shares[n_given:].sum()
    if not n_given:
        logger.info(f"Learnt {len(cell_types)} types: {new}. get.types describes them, and tl.rename_types names them.")
        if n_new is not None and len(cell_types) < n_new:
            logger.warning(f"The slide shows {len(cell_types)} of the n_types={n_new} types that were asked for.")
    elif len(cell_types) > n_given:
        logger.warning(
            f"About {share:.1%} of the tissue fits no type of the reference, and has types of its own: {new}. "
            "get.types describes them, and tl.rename_types names them."
        )
    absent = [name for name, share in zip(known.cell_types, summary.shares, strict=False) if not share]
    if known.model.types.marked and absent:
        logger.warning(f"No tissue has the markers of {examples(map(repr, absent), 20)}.")


def warn_of_misfit(jobs: list[Job], *, decides: bool) -> None:
    """Say which sections or cores the reference does not fit, and why."""
    for job in jobs:
        for core, fit in zip(job.survey.cores, job.fits, strict=True):
            if not fit.fits:
                where = "the slide" if len(jobs) == 1 else f"section {job.section.name!r}"
                if len(job.fits) > 1:
                    where = f"the cores of {where} that have {core.density:.2g} molecules a spot"
                effect = "Little or nothing is labelled there." if decides else "Do not trust the labels there."
                if fit.new.all():
                    logger.warning(f"No types can be told apart in {where}: {_cause(fit)}. It is all one type.")
                else:
                    logger.warning(f"The reference does not fit {where}: {_cause(fit)}. {effect}")


def _cause(fit: Fit) -> str:
    if fit.support.is_noise:
        return "no window predicts its molecules better than their average does, as in noise or in very few molecules"
    return (
        f"its profiles explain {fit.support.fit:.0%} of the pattern in the molecules, where "
        f"{CONSTANTS.least_fit:.0%} is the least. Check that it is of this tissue and species, or pass none"
    )


def _label_names(cell_types: list[str], given: list[str], members: np.ndarray, summary: Summary) -> list[str]:
    """Name the broader types as the user does, or else after their members, the commonest first."""
    labels = list(cell_types)
    for number, own in enumerate(members[len(labels) :]):
        order = sorted(np.flatnonzero(own), key=lambda t: -summary.shares[t] if own.sum() > _NAMED_MEMBERS else t)
        name = " / ".join(cell_types[t] for t in order[: _NAMED_MEMBERS - (len(order) > _NAMED_MEMBERS)])
        name += f" / {len(order) - _NAMED_MEMBERS + 1} more" * (len(order) > _NAMED_MEMBERS)
        name = given[number] if given else name
        while name in labels:
            name += " (broader)"
        labels.append(name)
    return labels


def _of_sections(jobs: list[Job]) -> dict[str, np.ndarray]:
    """Return what was measured on the main core of each section."""
    rows = [
        {
            "molecules_per_spot": job.survey.density,
            "scale": job.survey.scale,
            "tissue_radius": job.plan.tissue[0][1].radius,
            "tissue_minimum": job.plan.tissue[0][1].minimum,
            "ambient": job.fits[0].support.ambient,
            "gain": job.fits[0].support.gain,
            "reference_fit": job.fits[0].support.fit,
            "reference_fits": job.fits[0].fits,
        }
        for job in jobs
    ]
    return {name: np.array([row[name] for row in rows]) for name in rows[0]}


def _of_steps(jobs: list[Job]) -> dict[str, np.ndarray]:
    """Return one row for each step of each core's cascade."""
    table = pd.DataFrame(
        {"section": section, "molecules_per_spot": core.density, "context_radius": fit.cascade.context_radius}
        | step._asdict()
        for section, job in enumerate(jobs)
        for core, fit in zip(job.survey.cores, job.fits, strict=True)
        for step in fit.cascade.steps
    )
    return {"columns": np.array(list(table), object), "values": table.to_numpy(float)}


def _of_unknown(genes: np.ndarray, summary: Summary, jobs: list[Job]) -> dict[str, np.ndarray]:
    """Return the genes of the types that the reference lacks, for each section that has them."""
    first = len(summary.genes) - jobs[0].plan.rule.n_lacking
    rows = [
        (job.section.name, t - first + 1, genes[gene], summary.profiles[t, gene] / summary.average[gene])
        for job in jobs
        for t in range(first, len(summary.genes))
        if any(fit.names[:, t].any() for fit in job.fits)
        for gene in summary.genes[t]
    ]
    columns = {"section": object, "group": np.int8, "gene": object, "enrichment": np.float32}
    return {name: np.array([row[i] for row in rows], dtype) for i, (name, dtype) in enumerate(columns.items())}
