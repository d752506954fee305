"""``topocell landscapes``."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import topocell as tc

from .._data.landscapes import keys
from .._data.outputs import staged, write_table
from .._data.spots import keys as topact
from . import options
from .console import Command, step
from .options import destinations

if TYPE_CHECKING:
    from anndata import AnnData

    from .report import Report

_AXIS: dict[str, Any] = {"type": (float, float, click.IntRange(2, 10_000)), "metavar": "FIRST LAST N"}
_MAX_PANELS = 12
_STREAMED = topact.Keys(topact.DEFAULT).details


@click.command(cls=Command, short_help="Measure the loops or clusters that cells form.")
@click.argument("data", type=options.INPUT)
@options.outputs
@click.option("--cell-type", multiple=True, help="The label of the points. Repeatable.  [default: every row]")
@click.option("--cell-type-key", help="The column of labels.  [default: topact, or else cell_type]")
@click.option("--groupby", help="A column each of whose values is its own cloud.  [default: that of samples]")
@click.option("--regions", help="A GeoJSON file or a shapes element, each of whose shapes is its own cloud.")
@click.option("--table-key", help="The table of a SpatialData.")
@click.option("--call-cells", is_flag=True, help="Turn the spots of `topocell topact` into cells, and use those.")
@click.option("--compare", help="A column whose groups of clouds are tested for a difference.")
@click.option("--groups", multiple=True, help="One of the groups to compare. Repeatable.  [default: all]")
@click.option("--sample-key", help="The column of patients, each of which counts once, or none.  [default: by name]")
@click.option("--covariates", multiple=True, help="A column that the test adjusts for. Repeatable.")
@click.option("--n-permutations", type=click.IntRange(1), default=9999, show_default=True)
@click.option("--n-neighbors", type=int, default=5, show_default=True, help="The neighbours in the codensity.")
@click.option("--function", help="A numeric column to use in place of codensity.")
@click.option("--radii", **_AXIS, help="The radius axis.  [default: from the clouds]")
@click.option("--codensities", **_AXIS, help="The codensity axis.  [default: from the clouds]")
@click.option("--max-edge", type=float, help="Leave out longer edges.")
@click.option("--degree", type=click.IntRange(0, 1), default=1, show_default=True, help="1 for loops, 0 for clusters.")
@click.option("--n-landscapes", type=int, default=3, show_default=True)
@click.option("--x", help="A table's column of x, if it is not recognised.")
@click.option("--y", help="A table's column of y, if it is not recognised.")
@options.text_format
@options.rng
@options.n_jobs
def landscapes(
    data: Path,
    output: Path,
    report: Path | None,
    overwrite: bool,
    call_cells: bool,
    compare: str | None,
    x: str | None,
    y: str | None,
    **arguments: Any,
) -> list[str]:
    """Measure the loops or clusters that cells form, with multiparameter persistence landscapes.

    DATA is a table of cells with x and y (text or parquet), an h5ad file with obsm["spatial"], or a zarr store. The
    output is that table as an AnnData, with the landscapes in uns["mph_landscape"].

    \b
    topocell landscapes cells.csv --cell-type CD8 --groupby sample --compare condition -o loops.h5ad
    """  # noqa: D301
    paths = destinations(output, report)
    text_format = options.take_text_format(arguments)
    test = {name: arguments.pop(name) for name in ("sample_key", "n_permutations", "rng")}
    test |= {name: list(arguments.pop(name)) or None for name in ("groups", "covariates")}
    if compare is None and (test["groups"] or test["sample_key"] or test["covariates"]):
        raise ValueError("--covariates, --groups and --sample-key belong to a test. Name its column with --compare.")
    if test["sample_key"] == "none":
        test["sample_key"] = False
    with staged(paths, inputs=[data, *options.shapes_files(arguments["regions"])], overwrite=overwrite) as (
        result,
        page,
    ):
        step(f"Reading {data}")
        import numpy as np

        from .._data.landscapes.stored import holder
        from .._data.text_table import TextFormat
        from . import inputs

        arguments["regions"] = inputs.read_shapes(arguments["regions"])
        arguments["cell_type"] = list(arguments["cell_type"]) or None
        arguments |= {axis: np.linspace(*arguments[axis]) for axis in ("radii", "codensities") if arguments[axis]}
        if inputs.is_object(data):
            cells = inputs.read_object(data)
        elif data.is_dir():
            cells = tc.io.read_transcripts(data, scan=False)
        else:
            columns = [arguments["cell_type_key"] or "cell_type", arguments["groupby"]]
            wanted = list(filter(None, [*columns, compare, test["sample_key"], *(test["covariates"] or ())]))
            cells = inputs.read_cells(
                data, x=x, y=y, wanted=wanted, function=arguments["function"], text_format=TextFormat(**text_format)
            )
        if call_cells:
            step("Calling cells")
            tc.tl.cells(cells, n_jobs=arguments["n_jobs"])
            arguments["table_key"] = "cells"
        elif _STREAMED in getattr(cells, "images", ()) and not any("spatial" in t.obsm for t in cells.tables.values()):
            raise ValueError(f"{data} is a streamed result, which has no table of points. Pass --call-cells.")
        elif hasattr(cells, "obs") and arguments["cell_type_key"] is None and topact.DEFAULT not in cells.obs:
            arguments["cell_type_key"] = "cell_type"

        step("Computing landscapes")
        tc.tl.mph_landscape(cells, **{name: value for name, value in arguments.items() if value is not None})
        table = holder(cells, keys.DEFAULT_KEY, arguments["table_key"])[1]
        if compare is not None:
            step("Testing")
            _check_constant(table, compare, test["sample_key"])
            tc.tl.landscape_test(table, compare, **test)

        step(f"Writing {output}")
        from .report import Report

        described = Report("Persistence landscapes", str(data))
        _describe(described, table, compare, test["groups"], test["sample_key"])
        write_table(table, result)
        described.write(page)
    return described.summary(*paths)


def _check_constant(table: AnnData, *columns: str | None) -> None:
    from .._checks import check_key

    clouds = table.uns[keys.DEFAULT_KEY][keys.CLOUDS]
    for option, name in zip(("compare", "sample_key"), columns, strict=True):
        if name in table.obs and name not in clouds:
            raise ValueError(f"The column {name!r} varies within a cloud. Pass --groupby with the column of clouds.")
        if name:
            check_key(option, name, clouds.columns, "the clouds' columns")


def _describe(report: Report, table: AnnData, compare: str | None, groups: Any, sample_key: str | None) -> None:
    stored = table.uns[keys.DEFAULT_KEY]
    clouds = tc.get.landscape_integral(table).rename_axis("cloud")
    clouds["peak"] = stored[keys.LANDSCAPES][:, 0].max(axis=(1, 2))
    report.headlines |= {"Clouds": f"{len(clouds):,}", "Points": f"{clouds[keys.N_POINTS].sum():,}"}
    axes = {"radii": stored[keys.RADIUS], "codensities": stored[keys.CODENSITY]}
    report.chosen |= stored["params"] | {name: (axis[0], axis[-1], len(axis)) for name, axis in axes.items()}

    groupby = compare or (stored["params"]["groupby"] if 1 < len(clouds) <= _MAX_PANELS else None)
    grouping = {"groupby": groupby, "groups": groups, "sample_key": sample_key}
    whose = "the cloud" if len(clouds) == 1 else "each group, averaged" if groupby else "all clouds, averaged"
    caption = f"The first landscape of {whose}. It is high where a feature persists."
    report.picture(caption, tc.pl.mph_landscape, table, **grouping)
    report.picture("The radius profile, which shows the features' sizes.", tc.pl.landscape_profile, table, **grouping)
    if compare is not None:
        test = stored[keys.TEST]
        report.headlines["p-value"] = f"{test['p_value']:.3g}"
        if len(test["groups"]) == 2:
            caption = "The difference of the groups' means, outlined where the corrected p-value is at most 0.05."
            report.picture(caption, tc.pl.landscape_difference, table)
        unit = "Samples" if test["params"]["sample_key"] else "Clouds"
        sizes = {f"{unit} in {group}": n for group, n in zip(test["groups"], test["n"], strict=True)}
        report.facts("Permutation test", {"Compared by": compare, **sizes, "p-value": test["p_value"]})
    if stored["params"]["degree"] == 1 and clouds["peak"].max() > 0:
        strongest = clouds["peak"].idxmax()
        report.picture(f"The most persistent loop, in cloud {strongest}.", tc.pl.landscape_loop, table, cloud=strongest)
    repeated = [name for name in clouds if (clouds[name].astype(str) == clouds.index).all()]
    report.table("Clouds", clouds.drop(columns=repeated), "The integral and the peak are of the first landscape.")
