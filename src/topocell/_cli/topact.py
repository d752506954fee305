"""``topocell topact``."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import topocell as tc

from .._data.outputs import H5AD, staged, write_table
from .._data.spots import keys as names
from .._data.transcripts import keys as transcripts
from . import options
from .console import Command, logger, step
from .options import destinations

if TYPE_CHECKING:
    from .report import Report

STREAM_ROWS = 10_000_000
_KEYS = names.Keys(names.DEFAULT)


def _columns(ctx: click.Context, param: click.Parameter, pairs: tuple[str, ...]) -> dict[str, str | None]:
    if not all("=" in pair for pair in pairs):
        raise click.BadParameter("write it as ROLE=NAME, such as gene=probe.")
    return {role: name or None for role, _, name in (pair.partition("=") for pair in pairs)}


@click.command(cls=Command, short_help="Label every spot of a slide with a cell type.")
@click.argument("data", type=options.INPUT)
@click.option(
    "-r",
    "--reference",
    type=options.INPUT,
    help="Annotated cells (h5ad or zarr), a genes × types table of mean counts, a table or JSON file of marker lists, "
    "or a saved classifier.  [default: the types are learnt from the slide]",
)
@click.option("--n-types", type=int, help="How many types to learn.  [default: as many as the slide shows]")
@options.outputs
@click.option("--cell-type-key", default="cell_type", show_default=True, help="The reference's column of types.")
@click.option("--layer", help="The reference's layer of counts.  [default: found]")
@click.option("--gene-key", help="The reference's column of gene names.  [default: the best match]")
@click.option("--classifier", type=click.Choice(["multinomial", "svm"]), default="multinomial", show_default=True)
@click.option("--n-top-genes", type=int, help="Use only this many informative genes.")
@click.option("--spot-size", type=float, help="In the units of x and y.  [default: from the data]")
@click.option("--radii", type=options.INTEGERS, help="In spots, such as 3,5,7.  [default: from the data]")
@click.option("--neighborhood", type=click.Choice(["disk", "square"]), default="disk", show_default=True)
@click.option("--threshold", type=float, help="The confidence that a label needs.  [default: the classifier's]")
@click.option("--refine/--no-refine", default=None, help="--no-refine gives exactly the published rule.")
@click.option("--mask", help="A GeoJSON file, a shapes or labels element, or 'none'.  [default: from the density]")
@click.option("--points-key", type=options.NAMES, help="The points elements of a SpatialData.")
@click.option("--table-key", help="The table of bins of a SpatialData.")
@click.option("--counts-layer", help="The layer of counts of a table of bins, or X or raw.  [default: found]")
@click.option("--section", help="The one section to label.")
@click.option("--section-key", help="The column that tells sections apart, or 'none'.  [default: found]")
@click.option("--min-quality", type=float, default=20, show_default=True, help="The least qv of a molecule.")
@click.option(
    "--column",
    multiple=True,
    metavar="ROLE=NAME",
    callback=_columns,
    help="The file's column for x, y, gene, count, qv or is_gene, if it is not recognised. Repeatable.",
)
@click.option("--microns-per-unit", type=float, help="The length of a unit of the file's x and y.")
@options.text_format
@click.option("--reference-sep", help="The separator of a table of mean counts.  [default: found]")
@click.option("--reference-header", type=click.IntRange(0), help="The line of its header, from 0.  [default: found]")
@click.option(
    "--stream/--no-stream",
    default=None,
    help="Write rasters tile by tile, in bounded memory, instead of a table of spots.  [default: for whole slides]",
)
@click.option("--keep-confidence/--no-keep-confidence", default=True, help="Keep the confidence matrices of a stream.")
@options.n_jobs
def topact(
    data: Path,
    reference: Path | None,
    output: Path,
    report: Path | None,
    overwrite: bool,
    column: dict[str, str | None],
    microns_per_unit: float | None,
    reference_sep: str | None,
    reference_header: int | None,
    stream: bool | None,
    **arguments: Any,
) -> list[str]:
    """Label every spot of a slide with a cell type: of a single-cell reference, of marker lists, or learnt.

    DATA is a vendor's output folder (Xenium, MERSCOPE, CosMx, Stereo-seq, Visium HD), a file of molecules such as any
    table with x, y and gene, a SpatialData store, or an h5ad file of bins. A .zarr output is a SpatialData store, and
    an .h5ad one is the table of spots.

    \b
    topocell topact chip.gem.gz -r reference.h5ad -o chip.zarr
    """  # noqa: D301 (\b keeps click from wrapping the line)
    paths, text_format = destinations(output, report), options.take_text_format(arguments)
    if output.suffix == H5AD and stream:
        raise ValueError("--stream needs an --output that ends in .zarr.")
    read = [data, *filter(None, [reference]), *options.shapes_files(arguments["mask"])]
    with staged(paths, inputs=read, overwrite=overwrite) as (result, page):
        from .._data.text_table import TextFormat
        from . import inputs

        cells, layout = None, TextFormat(reference_sep, reference_header, text_format["decimal"])
        if reference is not None:
            step(f"Reading {reference}")
            cells = inputs.read_reference(
                reference, cell_type_key=arguments["cell_type_key"], gene_key=arguments["gene_key"], text_format=layout
            )
        step(f"Reading {data}")
        arguments["mask"] = False if arguments["mask"] == "none" else inputs.read_shapes(arguments["mask"])
        if arguments["section_key"] == "none":
            arguments["section_key"] = False
        if inputs.is_object(data):
            slide = inputs.read_object(data)
        else:
            reading = {"columns": column, "microns_per_unit": microns_per_unit, **text_format}
            slide = _read_molecules(data, reading, arguments, scratch=result.parent)
        if output.suffix != H5AD and not hasattr(slide, "tables"):
            from spatialdata import SpatialData

            slide = SpatialData(tables={"bins": slide})

        step("Labelling")
        # Under a name that the same command finds again, so that a killed run resumes.
        store = output.resolve().with_name(f"{output.name}.unfinished")
        streamed = _label(slide, cells, arguments, store, False if output.suffix == H5AD else stream)

        step(f"Writing {output}")
        from .report import Report

        described = Report("Cell types by TopACT", f"{data}, against {reference or 'no reference'}")
        describe_labels(described, slide)
        described.chosen["stream"] = streamed
        described.write(page)
        if streamed:
            store.replace(result)
        else:
            _write(slide, result)
    return described.summary(*paths)


def _read_molecules(path: Path, reading: dict[str, Any], arguments: dict[str, Any], scratch: Path) -> Any:
    if (section_key := arguments["section_key"]) is not None:
        reading["columns"] = reading["columns"] | {"section": section_key or None}
    # The reader keeps the one section, so that the others are never stored.
    section, _ = arguments.pop("section"), arguments.pop("section_key")
    return tc.io.read_transcripts(
        path,
        min_quality=arguments["min_quality"],
        section=section,
        scratch_dir=scratch,
        n_jobs=arguments["n_jobs"],
        **reading,
    )


def _label(slide: Any, reference: Any, arguments: dict[str, Any], store: Path, stream: bool | None) -> bool:
    """Label the slide, and tell whether the result was streamed to `store`."""
    if stream is False or (stream is None and _count_rows(slide) <= STREAM_ROWS):
        try:
            tc.tl.topact(slide, reference, **arguments)
        except MemoryError:
            if stream is False:
                raise
        else:
            return False
    logger.info("Streaming the result as rasters. topocell.get.spots makes the table of spots of a region.")
    tc.tl.topact(slide, reference, store=store, overwrite=True, **arguments)
    return True


def _count_rows(sdata: Any) -> int:
    """Count the molecules' rows. The reader's estimate saves a pass over a large file."""
    if sdata.path is None and (record := _reader_record(sdata)):
        return record[transcripts.N_ROWS]
    return sum(len(points) for points in sdata.points.values())


def _reader_record(slide: Any) -> dict[str, Any]:
    return getattr(slide, "attrs", {}).get(transcripts.ATTRS, {}).get(transcripts.POINTS, {})


def _holder(slide: Any) -> Any:
    """Return the table with the record of the run."""
    from .._data.spots.finding import homes

    name = homes(slide, names.DEFAULT)[""]
    return slide if name is None else slide.tables[name]


def _write(slide: Any, path: Path) -> None:
    """Write the result without the input's images and molecules."""
    from .._data.objects import linked_elements

    table = _holder(slide)
    if path.suffix == H5AD:
        write_table(table, path)
        return
    wanted = {*_KEYS.elements(), *linked_elements(table)}
    elements = {name: element for _, name, element in slide.gen_elements() if name in wanted or element is table}
    type(slide).init_from_elements(elements, attrs=slide.attrs).write(path)


def describe_labels(report: Report, slide: Any) -> None:
    """Add the maps, the types' sizes and what was matched."""
    import pandas as pd

    from .._data.spots.finding import sections_in

    table = _holder(slide)
    record = table.uns[names.DEFAULT]
    genes = record[names.GENES]
    if names.N_SPOTS in table.obs:  # of a stream
        sizes = pd.Series(table.obs[names.N_SPOTS].to_numpy(), table.obs[_KEYS.label].to_numpy())
    else:
        sizes = table.obs[_KEYS.label].value_counts(sort=False)
    labelled = sizes.drop(names.UNASSIGNED, errors="ignore")
    report.headlines |= {
        "Spots labelled": f"{labelled.sum():,}",
        "Cell types found": f"{(labelled > 0).sum()} of {len(labelled)}",
    }
    if genes["n_shared"]:
        report.headlines["Genes matched"] = f"{genes['n_shared']:,} of {genes['n_slide']:,}"
    if names.UNASSIGNED in sizes:
        report.headlines["Unassigned"] = f"{sizes[names.UNASSIGNED] / sizes.sum():.1%}"
    report.chosen |= {name: value for name, value in record["params"].items() if value is not None}

    for section in sections_in(slide, names.DEFAULT):
        prefix = "" if section is None else f"Section {section}. "
        for caption, plot in (
            ("The cell type of each spot. Grey spots are unassigned.", tc.pl.topact),
            ("The confidence in each spot's most likely type.", tc.pl.topact_score),
            ("The radius that decided each label.", tc.pl.topact_radius),
        ):
            report.picture(prefix + caption, plot, slide, section=section)

    sizes = sizes.sort_values(ascending=False, kind="stable").rename_axis("cell_type")
    shares = {"spots": sizes, "% of labelled": (100 * labelled / labelled.sum()).reindex(sizes.index)}
    report.table("Cell types", pd.DataFrame(shares))
    if len(learnt := tc.get.types(slide).query("learnt")):
        report.table("Types learnt from the slide", learnt["genes"].to_frame("rich in"), "No reference names these.")

    read = _reader_record(slide)
    dropped = [*(read.get(transcripts.DROPPED) or {}).items(), *genes["dropped"].items()]
    report.facts(
        "Genes and molecules",
        {
            "Platform": read.get(transcripts.PLATFORM),
            "Genes on the slide": genes["n_slide"],
            "Genes in the reference too": genes["n_shared"],
            "Matched by": genes["matched_on"],
            "Molecules kept": round(genes["n_molecules"]),
            "Molecules of matched genes": f"{genes['shared_molecules']:.1%}",
            **{f"Molecules dropped: {reason.replace('_', ' ')}": round(n) for reason, n in dropped},
        },
    )
