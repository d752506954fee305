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

_MAX_POPULATIONS, _BACKGATED = 40, 5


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
@click.option("--samples", type=options.INPUT, help="A sheet with a row for each file: its donor, condition and so on.")
@click.option("--qc/--no-qc", default=True, show_default=True, help="Leave out debris, doublets, dead cells and so on.")
@click.option("--viability", help="The channel that stains dead cells.  [default: the one that is so named]")
@click.option("--batch-key", help="The column of batches to align, or 'none'.  [default: the one named like batch]")
@click.option("--groupby", help="A column of conditions, between which to compare the populations.")
@click.option("--sample-key", help="The column of donors.  [default: the one named like donor, or else sample]")
@click.option("--covariates", type=options.NAMES, help="Columns for the comparison to adjust for.")
@click.option("--fcs", type=click.Path(path_type=Path), help="A folder for FCS files with the labels, for FlowJo.")
@click.option("--gate-key", help="A column of known gates, to score the populations against.")
@click.option("--compensate/--no-compensate", default=None, help="[default: if the files have a spillover matrix]")
@click.option("--spillover", type=options.INPUT, help="A table of dyes × detectors, in place of the files' matrices.")
@click.option("--cofactor", type=float, help="Of the arcsinh.  [default: estimated for each channel]")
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
    """Compensate, check, transform and cluster cytometry events, and rank the rare populations first.

    DATA is one or more FCS files or tables, a folder of FCS files, or an h5ad file or zarr store. The output is an
    AnnData with each event's label in obs["population"], or in obs["xshift"].

    \b
    topocell cytometry marrow.fcs -o marrow.h5ad
    topocell cytometry plate/ --samples sheet.csv --groupby condition -o study.h5ad
    """  # noqa: D301
    paths = destinations(output, report)
    if method != "xshift" and (given["n_neighbors"] is not None or given["max_events"] is not None):
        raise ValueError("--n-neighbors and --max-events belong to --method xshift.")
    if given["transformed"] and (given["compensate"] or given["spillover"] or given["cofactor"] is not None):
        raise ValueError("--transformed leaves the values as they are. Drop --compensate, --spillover and --cofactor.")
    if given["viability"] and not given["qc"]:
        raise ValueError("--viability belongs to the quality checks. Drop it, or --no-qc.")
    if (given["sample_key"] or given["covariates"]) and not given["groupby"]:
        raise ValueError("--sample-key and --covariates belong to a comparison. Name its conditions with --groupby.")
    if given["fcs"] and not overwrite and any(given["fcs"].glob("*.fcs")):
        raise FileExistsError(f"{given['fcs']} holds FCS files. Choose another folder, or pass --overwrite.")
    files = [*data, *filter(None, [given["spillover"], given["panel"], given["samples"]])]
    with staged(paths, inputs=files, overwrite=overwrite) as (result, page):
        subject = str(data[0]) if len(data) == 1 else f"{len(data)} files"
        step(f"Reading {subject}")
        from .._data.cytometry import keys

        adata = _read(data, given)
        _prepare(adata, given)

        step("Clustering")
        shared = {name: given[name] for name in ("markers", "rng", "n_jobs")}
        if given["tops"]:
            tc.tl.tops(adata, markers=given["markers"])
            shared["layer"] = keys.TOPS
        if method == "xshift":
            tc.tl.xshift(adata, n_neighbors=given["n_neighbors"], max_events=given["max_events"], **shared)
        else:
            batch_key = given["batch_key"] != "none" and given["batch_key"]
            tc.tl.rare_populations(adata, batch_key=batch_key, min_size=given["min_size"], **shared)

        step(f"Writing {output}")
        from .report import Report

        described = Report("X-shift clusters" if method == "xshift" else "Rare populations", subject)
        _describe(described, adata, keys.XSHIFT if method == "xshift" else keys.POPULATION, given)
        write_table(adata, result)
        described.write(page)
        if given["fcs"]:
            tc.io.write_fcs(adata, given["fcs"], overwrite=overwrite)
    return described.summary(*paths, *filter(None, [given["fcs"]]))


def _read(files: tuple[Path, ...], given: dict[str, Any]) -> AnnData:
    from .._checks import check_key
    from .._data.cytometry.events import check_adata
    from . import inputs

    gate_key = given["gate_key"]
    if not any(map(inputs.is_object, files)):
        columns = [*(given["obs_columns"] or []), *filter(None, [gate_key])]
        options = {name: given[name] for name in ("samples", "markers", "panel", "dataset", "sep", "header", "decimal")}
        adata = tc.io.read_cytometry(files, obs_columns=columns, **options)
    elif len(files) > 1:
        raise ValueError("An h5ad file or zarr store must be the only input. Join several with anndata.concat.")
    elif given["panel"]:
        raise ValueError("--panel describes FCS files and tables. Choose the markers of an AnnData with --markers.")
    elif given["samples"]:
        raise ValueError("--samples describes FCS files and tables. Put the columns of an AnnData into its obs.")
    else:
        check_adata(adata := inputs.read_object(files[0]))
    named = [(name, given[name]) for name in ("gate_key", "groupby", "sample_key") if given[name] is not None]
    for name, column in [*named, *(("covariates", column) for column in given["covariates"] or [])]:
        check_key(name, column, adata.obs.columns, "the events' columns")
    return adata


def _prepare(adata: AnnData, given: dict[str, Any]) -> None:
    """Compensate if there is a matrix, check the events, and transform."""
    from .._data.cytometry import keys
    from .._data.cytometry.preprocessing import AlreadyTransformedError, SpilloverError, declares_spillover
    from .._data.text_table import TextFormat
    from .inputs import read_matrix

    spillover, compensate = given["spillover"], given["compensate"]
    transformed = given["transformed"]
    if keys.ARCSINH in adata.uns and not (compensate or spillover or given["cofactor"] or given["force"]):
        logger.info("The values are transformed already, and stay as they are.")
        transformed = True
    if compensate is None:
        compensate = not transformed and (spillover is not None or declares_spillover(adata))
    if not given["qc"] and keys.QC in adata.uns:
        del adata.uns[keys.QC], adata.obs[keys.QC]
    try:
        if compensate:
            matrix = spillover and read_matrix(spillover, TextFormat(decimal=given["decimal"]))
            tc.pp.compensate(adata, spillover=matrix, force=given["force"])
            logger.info(f"Compensated with {spillover or 'the spillover matrix of each file'}.")
        if given["qc"] and (given["viability"] or keys.QC not in adata.obs):
            tc.pp.qc(adata, viability=given["viability"])
        if not transformed:
            tc.pp.arcsinh(adata, cofactor=given["cofactor"], force=given["force"])
    except AlreadyTransformedError as error:
        raise ValueError(f"{error} To cluster them as they are, pass --transformed.") from error
    except SpilloverError as error:
        raise ValueError(f"{error} To leave the values uncompensated, pass --no-compensate.") from error


def _describe(report: Report, adata: AnnData, key: str, given: dict[str, Any]) -> None:
    import pandas as pd

    from .._data.cytometry import keys
    from .._data.cytometry.events import channel_names, passing

    populations = tc.get.populations(adata, key).rename_axis("population")
    markers = adata.uns[key]["params"]["markers"]
    report.headlines |= {
        "Events": f"{adata.n_obs:,}",
        **({"Pass the checks": f"{passing(adata).mean():.0%}"} if keys.QC in adata.uns else {}),
        "Markers": f"{len(markers)}",
        "Populations": f"{len(populations)}",
        "Under 1% of the events": f"{(populations['fraction'] < 0.01).sum()}",
    }
    report.chosen |= {"markers": markers, "compensate": keys.COMPENSATE in adata.uns}
    if keys.ARCSINH in adata.uns:
        report.chosen["cofactor"] = pd.unique(adata.uns[keys.ARCSINH]["params"]["cofactor"])

    if keys.QC in adata.uns and "table" in adata.uns[keys.QC]:
        report.picture("The quality checks. The events in colour are left out of all that follows.", tc.pl.qc, adata)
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
        for name, row in populations.head(min(_BACKGATED, len(populations) - 1)).iterrows():
            caption = f"Population {name}: {row['markers']}." + (f" Flagged: {row['flags']}." if row["flags"] else "")
            report.picture(caption, tc.pl.backgate, adata, name)
        order = (
            "Rare, distinct and stable populations come first, and those with a flag lower. Distinctness is the "
            "distance from the nearest larger population in standard deviations, and the valley is how far the "
            "density falls on the way there."
        )
    populations.insert(1, "% of events", 100 * populations.pop("fraction"))
    report.table("Populations", populations, order)

    if given["groupby"]:
        design = {name: given[name] for name in ("sample_key", "covariates")}
        tested = tc.tl.compare_populations(adata, given["groupby"], key=key, **design).sort_values("p_value")
        adata.uns[f"{key}_comparison"] = tested.reset_index(drop=True)
        report.headlines["Differ, at q < 0.05"] = f"{(tested['q_value'] < 0.05).sum()}"
        caption = "The effect is the log2 odds ratio of a population's share, with each donor counted once."
        report.table(f"Abundance by {given['groupby']}", tested.set_index("population"), caption)
    if (gate_key := given["gate_key"]) is not None:
        scores = tc.tl.gate_scores(adata, key, gate_key)
        report.table("Against the gates", scores, "Each gate is matched with the population of the highest F1.")
    if keys.SAMPLE in adata.obs and adata.obs[keys.SAMPLE].nunique() > 1:
        counts = pd.crosstab(adata.obs[keys.SAMPLE], adata.obs[key])
        report.table("Events of each population in each sample", counts.iloc[:, :_MAX_POPULATIONS])
    if keys.QC in adata.uns and keys.SAMPLE in adata.obs:
        report.table("Quality of the events", pd.crosstab(adata.obs[keys.SAMPLE], adata.obs[keys.QC]))
    if (samples := adata.uns.get(keys.SOURCE, {}).get("samples")) is not None:
        report.table("Files", samples.set_index(keys.SAMPLE), "As they were read.")
    used = pd.DataFrame({keys.CHANNEL: channel_names(adata), "used": adata.var_names.isin(markers)}, adata.var_names)
    report.table("Markers", used.rename_axis("marker"), f"Kept beside them, in obs: {', '.join(adata.obs.columns)}.")
