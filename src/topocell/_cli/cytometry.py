"""``topocell cytometry``."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import topocell as tc

from .._data.outputs import staged, write_table
from . import options
from .console import Command, logger, step
from .options import destinations

if TYPE_CHECKING:
    from anndata import AnnData

    from .report import Report

_MAX_POPULATIONS = 40


@click.command(cls=Command, short_help="Find rare populations in flow or mass cytometry.")
@click.argument("data", type=options.INPUT, nargs=-1, required=True)
@options.outputs
@click.option(
    "--method",
    type=click.Choice(["rare", "xshift"]),
    default="rare",
    show_default=True,
    help="Ranked rare populations, or X-shift's clusters.",
)
@click.option("--tops", is_flag=True, help="Cluster the TopS values instead of the intensities.")
@click.option("--markers", type=options.NAMES, help="The markers or channels to use.  [default: all markers]")
@click.option("--obs-columns", type=options.NAMES, help="Columns that look like markers but are not.")
@click.option("--panel", type=options.INPUT, help="A sheet of channel, marker and use, to rename and choose by.")
@click.option("--gate-key", help="A column of known gates, to score the populations against.")
@click.option("--compensate/--no-compensate", default=None, help="[default: if the files have a spillover matrix]")
@click.option("--spillover", type=options.INPUT, help="A table of dyes × detectors, in place of the files' matrices.")
@click.option("--cofactor", type=float, help="Of the arcsinh.  [default: 150 for flow, 5 for mass cytometry]")
@click.option("--transformed", is_flag=True, help="The values are compensated and transformed already.")
@click.option("--force", is_flag=True, help="Compensate and transform even values that seem to be so already.")
@click.option("--min-size", type=int, default=5, show_default=True, help="The least events in a rare population.")
@click.option("--n-neighbors", type=int, help="X-shift's K.  [default: the elbow of a sweep]")
@click.option("--max-events", type=int, help="Run X-shift on a sample of this size.")
@click.option("--dataset", type=int, help="Which data set of an FCS file, from 0.")
@options.text_format
@options.rng
@options.n_jobs
def cytometry(
    data: tuple[Path, ...], output: Path, report: Path | None, overwrite: bool, method: str, **given: Any
) -> list[str]:
    """Compensate, transform and cluster cytometry events, and rank the rare populations first.

    DATA is one or more FCS files or tables, a folder of FCS files, or an h5ad file or zarr store. The output is an
    AnnData with each event's label in obs["population"], or in obs["xshift"].

    \b
    topocell cytometry marrow.fcs -o marrow.h5ad
    """  # noqa: D301
    paths = destinations(output, report)
    if method != "xshift" and (given["n_neighbors"] is not None or given["max_events"] is not None):
        raise ValueError("--n-neighbors and --max-events belong to --method xshift.")
    if given["transformed"] and (given["compensate"] or given["spillover"] or given["cofactor"] is not None):
        raise ValueError("--transformed leaves the values as they are. Drop --compensate, --spillover and --cofactor.")
    files = [*data, *filter(None, [given["spillover"], given["panel"]])]
    with staged(paths, inputs=files, overwrite=overwrite) as (result, page):
        subject = str(data[0]) if len(data) == 1 else f"{len(data)} files"
        step(f"Reading {subject}")
        from .._data.cytometry import keys

        adata = _read(data, given)
        if not given["transformed"]:
            _prepare(adata, given)

        step("Clustering")
        shared = {name: given[name] for name in ("markers", "rng", "n_jobs")}
        if given["tops"]:
            tc.tl.tops(adata, markers=given["markers"])
            shared["layer"] = keys.TOPS
        if method == "xshift":
            tc.tl.xshift(adata, n_neighbors=given["n_neighbors"], max_events=given["max_events"], **shared)
        else:
            tc.tl.rare_populations(adata, min_size=given["min_size"], **shared)

        step(f"Writing {output}")
        from .report import Report

        described = Report("X-shift clusters" if method == "xshift" else "Rare populations", subject)
        _describe(described, adata, keys.XSHIFT if method == "xshift" else keys.POPULATION, given["gate_key"])
        write_table(adata, result)
        described.write(page)
    return described.summary(*paths)


def _read(files: tuple[Path, ...], given: dict[str, Any]) -> AnnData:
    from .._checks import check_key
    from .._data.cytometry.events import check_adata
    from . import inputs

    gate_key = given["gate_key"]
    if not any(map(inputs.is_object, files)):
        columns = [*(given["obs_columns"] or []), *filter(None, [gate_key])]
        options = {name: given[name] for name in ("markers", "panel", "dataset", "sep", "header", "decimal")}
        adata = tc.io.read_cytometry(files, obs_columns=columns, **options)
    elif len(files) > 1:
        raise ValueError("An h5ad file or zarr store must be the only input. Join several with anndata.concat.")
    elif given["panel"]:
        raise ValueError("--panel describes FCS files and tables. Choose the markers of an AnnData with --markers.")
    else:
        check_adata(adata := inputs.read_object(files[0]))
    if gate_key is not None:
        check_key("gate_key", gate_key, adata.obs.columns, "the events' columns")
    return adata


def _prepare(adata: AnnData, given: dict[str, Any]) -> None:
    """Compensate if there is a matrix, and transform."""
    from .._data.cytometry import keys
    from .._data.cytometry.preprocessing import AlreadyTransformedError, SpilloverError, declares_spillover
    from .._data.text_table import TextFormat
    from .inputs import read_matrix

    spillover, compensate = given["spillover"], given["compensate"]
    if keys.ARCSINH in adata.uns and not (compensate or spillover or given["cofactor"] or given["force"]):
        logger.info("The values are transformed already, and stay as they are.")
        return
    if compensate is None:
        compensate = spillover is not None or declares_spillover(adata)
    try:
        if compensate:
            matrix = spillover and read_matrix(spillover, TextFormat(decimal=given["decimal"]))
            tc.pp.compensate(adata, spillover=matrix, force=given["force"])
            logger.info(f"Compensated with {spillover or 'the spillover matrix of each file'}.")
        tc.pp.arcsinh(adata, cofactor=given["cofactor"], force=given["force"])
    except AlreadyTransformedError as error:
        raise ValueError(f"{error} To cluster them as they are, pass --transformed.") from error
    except SpilloverError as error:
        raise ValueError(f"{error} To leave the values uncompensated, pass --no-compensate.") from error


def _describe(report: Report, adata: AnnData, key: str, gate_key: str | None) -> None:
    import pandas as pd

    from .._data.cytometry import keys
    from .._data.cytometry.events import channel_names

    populations = tc.get.populations(adata, key).rename_axis("population")
    markers = adata.uns[key]["params"]["markers"]
    report.headlines |= {
        "Events": f"{adata.n_obs:,}",
        "Markers": f"{len(markers)}",
        "Populations": f"{len(populations)}",
        "Under 1% of the events": f"{(populations['fraction'] < 0.01).sum()}",
    }
    report.chosen |= {"markers": markers, "compensate": keys.COMPENSATE in adata.uns}
    if keys.ARCSINH in adata.uns:
        report.chosen["cofactor"] = pd.unique(adata.uns[keys.ARCSINH]["params"]["cofactor"])

    shown = "each population" if len(populations) <= _MAX_POPULATIONS else f"the first {_MAX_POPULATIONS} populations"
    caption = f"The mean of each marker in {shown}, with each marker scaled from 0 to 1."
    report.picture(caption, tc.pl.populations, adata, key, n_populations=_MAX_POPULATIONS)
    if key == keys.XSHIFT:
        report.chosen["n_neighbors"] = adata.uns[key]["n_neighbors"]
        report.picture("The minimum spanning tree of the clusters.", tc.pl.xshift_tree, adata)
        if keys.sweep(key) in adata.obsm:
            report.picture("The number of clusters for each K, and the chosen K.", tc.pl.xshift_elbow, adata)
        order = "The largest come first."
    else:
        order = (
            "Rare, distinct and stable populations come first. Distinctness is the distance from the nearest larger "
            "population in standard deviations, and the valley is how far the density falls on the way there."
        )
    populations.insert(1, "% of events", 100 * populations.pop("fraction"))
    report.table("Populations", populations, order)

    if gate_key is not None:
        scores = tc.tl.gate_scores(adata, key, gate_key)
        report.table("Against the gates", scores, "Each gate is matched with the population of the highest F1.")
    if keys.SAMPLE in adata.obs and adata.obs[keys.SAMPLE].nunique() > 1:
        counts = pd.crosstab(adata.obs[keys.SAMPLE], adata.obs[key])
        report.table("Events of each population in each sample", counts.iloc[:, :_MAX_POPULATIONS])
    if (samples := adata.uns.get(keys.SOURCE, {}).get("samples")) is not None:
        report.table("Files", samples.set_index(keys.SAMPLE), "As they were read.")
    used = pd.DataFrame({keys.CHANNEL: channel_names(adata), "used": adata.var_names.isin(markers)}, adata.var_names)
    report.table("Markers", used.rename_axis("marker"), f"Kept beside them, in obs: {', '.join(adata.obs.columns)}.")
