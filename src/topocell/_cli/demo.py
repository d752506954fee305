"""``topocell demo``."""

from itertools import count
from pathlib import Path

import click

import topocell as tc

from .._data.outputs import staged
from . import options
from .console import Command, step
from .topact import describe_labels

FOLDER = "topocell-demo"
_FILES = ("tissue.zarr", "cell_types.png", "report.html")


@click.command(cls=Command, short_help="Simulate a tissue, label it and score the labels.")
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help=f"The folder to write in.  [default: {FOLDER}, or if that exists {FOLDER}-2, ...]",
)
@click.option("--overwrite", is_flag=True, help="Replace the files of an earlier demo in that folder.")
@click.option(
    "--size", type=click.IntRange(50, 3000), default=400, show_default=True, help="The tissue's side, in spots."
)
@options.rng
@options.n_jobs
def demo(output: Path | None, overwrite: bool, size: int, rng: int, n_jobs: int | None) -> list[str]:
    """Simulate a kidney-like tissue, label it with TopACT and score the labels against the truth.

    It writes a SpatialData store, a picture and a report, and downloads nothing.
    """
    folder = output or (Path(FOLDER) if overwrite else _new_folder())
    paths = [folder / name for name in _FILES]
    with staged(paths, inputs=[], overwrite=overwrite) as (store, picture, page):
        step(f"Simulating a tissue of {size} × {size} spots, and single cells as its reference")
        sdata = tc.datasets.synthetic_tissue(size=size, rng=rng)
        reference = tc.datasets.synthetic_reference(rng=rng)
        step("Labelling")
        tc.tl.topact(sdata, reference, n_jobs=n_jobs)
        scores = tc.tl.score_labels(sdata)

        step(f"Writing {folder}")
        from .report import Report

        report = Report("Cell types by TopACT", "A simulated kidney-like tissue with made-up genes")
        report.headlines["Accuracy"] = f"{scores.accuracy:.1%}"
        report.chosen["output"] = folder
        describe_labels(report, sdata)
        report.picture("The labels that the spots of each true type received.", tc.pl.confusion, scores)
        report.table("Scores against the truth", scores.per_type, "An unassigned spot counts as wrong.")
        sdata.write(store)
        picture.write_bytes(report.pictures[0].png)
        report.write(page)
    return report.summary(*paths)


def _new_folder() -> Path:
    folders = (Path(FOLDER if number == 1 else f"{FOLDER}-{number}") for number in count(1))
    return next(folder for folder in folders if not folder.exists())
