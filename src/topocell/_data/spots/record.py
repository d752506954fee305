"""The record of a run: what was matched, chosen and found."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from ..._affine import Frames, Matrix, preceded, scaling
from ..._checks import examples
from ..._log import logger
from ..inputs.classifier import Classifier
from ..inputs.genes import Match
from ..inputs.source import Source
from . import keys as names
from .keys import Keys
from .planning import Job

_LISTED_GENES = 30


@dataclass(frozen=True)
class Run:
    """Everything that is settled before the tiles are classified."""

    source: Source
    jobs: list[Job]
    keys: Keys
    record: dict[str, Any]
    var: pd.DataFrame
    tile_size: int | None
    n_jobs: int

    @property
    def raster_frames(self) -> Frames:
        """Where the rasters lie."""
        return preceded(self.source.frames, pixel_to_units(self.jobs[0]))


def pixel_to_units(job: Job) -> Matrix:
    """Return the map from the rasters, in which pixel i covers [i, i + 1), to the element's units."""
    return job.spot_to_units @ scaling(1, job.extent.x0 - 0.5, job.extent.y0 - 0.5)


def describe_genes(source: Source, match: Match) -> dict[str, Any]:
    """Log and return how the genes were matched, and which molecules were left out."""
    totals = np.sum([section.totals for section in source.sections], axis=0)
    share = float(totals[match.slide >= 0].sum() / totals.sum())
    dropped = {reason: n for reason, n in source.dropped.items() if n}
    if dropped:
        logger.info(
            f"Left out molecules of {source.where}: " + ", ".join(f"{n:,} {why}" for why, n in dropped.items()) + "."
        )
    logger.info(
        f"Matched {match.n_shared:,} of the slide's {len(totals):,} genes by {match.how}. "
        f"They hold {share:.0%} of its {totals.sum():,.0f} molecules."
    )
    return {
        "n_slide": len(totals),
        "n_shared": match.n_shared,
        "matched_on": match.how,
        "n_molecules": float(totals.sum()),
        "shared_molecules": share,
        "dropped": dropped,
    }


def make_record(
    source: Source,
    classifier: Classifier,
    match: Match,
    genes: dict[str, Any],
    jobs: list[Job],
    units: tuple[str, float],
    params: dict[str, Any],
) -> dict[str, Any]:
    """Return ``uns[key]``. Whatever is measured for each section is an array with one value a section."""
    plan, spot_size = jobs[0].plan, jobs[0].spot_size
    grids = [
        {
            names.ORIGIN: np.array([job.extent.y0, job.extent.x0]),
            names.SHAPE: np.array(job.extent.shape),
            names.PIXEL_TO_UNITS: pixel_to_units(job),
        }
        for job in jobs
    ]
    chosen = {
        "classifier": classifier.kind,
        "spot_size": spot_size,
        "radii": np.array(plan.windows.radii),
    }
    record: dict[str, Any] = {
        names.VERSION: names.FORMAT_VERSION,
        names.CELL_TYPES: np.array(classifier.cell_types, object),
        names.RADII: np.array(plan.windows.radii),
        names.GRID: grids[0] | {names.SPOT_SIZE: spot_size, names.UNIT: units[0], names.MICRONS_PER_UNIT: units[1]},
        names.PARAMS: {name: value for name, value in (params | chosen).items() if value is not None},
        names.GENES: genes,
        names.SLIDE: {
            "molecules_per_spot": np.array([job.survey.density for job in jobs]),
            "scale": np.array([job.survey.scale for job in jobs]),
            "tissue_radius": np.array([job.plan.rule.radius for job in jobs]),
            "tissue_minimum": np.array([job.plan.rule.minimum for job in jobs]),
            "ambient": np.array([job.adapted.ambient for job in jobs]),
            "burstiness": np.array([job.adapted.burstiness for job in jobs]),
        },
        names.UNKNOWN: _unknown_genes(source, match, jobs),
    }
    if np.isnan(units[1]):
        del record[names.GRID][names.MICRONS_PER_UNIT]
    if source.section_key is not None:
        stacked = {field: np.stack([grid[field] for grid in grids]) for field in grids[0]}
        record[names.SECTIONS] = stacked | {
            "key": source.section_key,
            "names": np.array([job.section.name for job in jobs], object),
        }
    return record


def _unknown_genes(source: Source, match: Match, jobs: list[Job]) -> dict[str, np.ndarray]:
    rows = []
    for job in jobs:
        for number, group in enumerate(job.adapted.groups, 1):
            genes = [source.genes[int(np.argmax(match.slide == gene))].as_py() for gene in group.genes[:_LISTED_GENES]]
            rows += [(job.section.name, number, *pair) for pair in zip(genes, group.enrichment, strict=False)]
            logger.warning(
                f"About {group.members.mean():.1%} of the tissue fits no type of the reference and is left unassigned. "
                f"It is rich in {examples(genes, 8)}; see get.unknown_groups."
            )
    columns = {"section": object, "group": np.int8, "gene": object, "enrichment": np.float32}
    return {name: np.array([row[i] for row in rows], dtype) for i, (name, dtype) in enumerate(columns.items())}
