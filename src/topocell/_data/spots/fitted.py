"""What the model found on a slide, as entries of the record and in the log."""

from typing import Any

import numpy as np
import pandas as pd

from ..._checks import examples
from ..._log import logger
from ..._spots.constants import CONSTANTS
from ..._spots.fit import Fit
from ..._spots.plan import Model
from ..._spots.summary import Summary
from ..inputs.classifier import Classifier
from ..inputs.source import Source
from . import keys as names
from .planning import Job, summary_of

_NAMED_MEMBERS = 4


def describe_fit(source: Source, classifier: Classifier, model: Model, jobs: list[Job]) -> dict[str, Any]:
    """Return the record's entries about the model, and warn where the reference does not describe the slide."""
    warn_of_misfit(jobs, decides=model.local is None)
    summary, members = summary_of(jobs, model), jobs[0].plan.rule.members
    genes, seen = np.array(source.genes.to_pylist(), object), summary.profiles.any(axis=0)
    return {
        names.LABELS: _label_names(classifier, members, summary),
        names.MEMBERS: members,
        names.TYPES: {
            "share": summary.shares,
            "support": summary.support,
            "genes": np.array([", ".join(genes[own]) for own in summary.genes], object),
            "confused": summary.confused,
        },
        names.PROFILES: {"genes": genes[seen], "values": summary.profiles.T[seen]},
        names.SLIDE: _of_sections(jobs),
        names.FITS: _of_steps(jobs),
        names.UNKNOWN: _of_unknown(genes, jobs),
        names.CONSTANTS: {"names": np.array(CONSTANTS._fields, object), "values": np.array(CONSTANTS, float)},
    }


def warn_of_misfit(jobs: list[Job], *, decides: bool) -> None:
    """Say which sections or cores the reference does not fit, and why."""
    for job in jobs:
        for core, fit in zip(job.survey.cores, job.fits, strict=True):
            if not fit.fits:
                where = "the slide" if len(jobs) == 1 else f"section {job.section.name!r}"
                if len(job.fits) > 1:
                    where = f"the cores of {where} that have {core.density:.2g} molecules a spot"
                effect = "Little or nothing is labelled there." if decides else "Do not trust the labels there."
                logger.warning(f"The reference does not fit {where}: {_cause(fit)}. {effect}")


def _cause(fit: Fit) -> str:
    if fit.support.is_noise:
        return "no window predicts its molecules better than their average does, as in noise or in very few molecules"
    return (
        f"its profiles explain {fit.support.fit:.0%} of the pattern in the molecules, where "
        f"{CONSTANTS.least_fit:.0%} is the least. Check that it is of this tissue and species"
    )


def _label_names(classifier: Classifier, members: np.ndarray, summary: Summary) -> list[str]:
    """Name the broader types as the user does, or else after their members, the commonest first."""
    labels, given = list(classifier.cell_types), list(classifier._broader)
    for number, own in enumerate(members[len(labels) :]):
        order = sorted(np.flatnonzero(own), key=lambda t: -summary.shares[t] if own.sum() > _NAMED_MEMBERS else t)
        name = " / ".join(classifier.cell_types[t] for t in order[: _NAMED_MEMBERS - (len(order) > _NAMED_MEMBERS)])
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


def _of_unknown(genes: np.ndarray, jobs: list[Job]) -> dict[str, np.ndarray]:
    """Log and return the genes of the tissue that fits no type."""
    rows = []
    for job in jobs if jobs[0].plan.rule.refined and jobs[0].plan.local is None else []:
        groups = [(group, fit.fits) for fit in job.fits for group in fit.unknown]
        for number, (group, fits) in enumerate(groups, 1):
            rows += [
                (job.section.name, number, *pair) for pair in zip(genes[group.genes], group.enrichment, strict=True)
            ]
            if fits:
                logger.warning(
                    f"About {group.share:.1%} of the tissue fits no type of the reference and is left unassigned. "
                    f"It is rich in {examples(genes[group.genes], 8)}; see get.unknown_groups."
                )
    columns = {"section": object, "group": np.int8, "gene": object, "enrichment": np.float32}
    return {name: np.array([row[i] for row in rows], dtype) for i, (name, dtype) in enumerate(columns.items())}
