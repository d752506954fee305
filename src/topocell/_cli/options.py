"""Options and kinds of value that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from .._data.outputs import H5AD, ZARR

INPUT = click.Path(exists=True, path_type=Path)


class Listed(click.ParamType):
    """Values with commas between them."""

    def __init__(self, item: click.ParamType, name: str) -> None:
        self.item, self.name = item, name

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> list[Any]:
        return [self.item.convert(item.strip(), param, ctx) for item in value.split(",")]


NAMES = Listed(click.STRING, "NAME,...")
INTEGERS = Listed(click.INT, "N,...")

n_jobs = click.option("-j", "--n-jobs", type=int, help="Threads.  [default: all cores]")
rng = click.option("--rng", type=click.IntRange(0), default=0, show_default=True, help="The seed.")


def outputs(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add ``--output``, ``--report`` and ``--overwrite``."""
    path = click.Path(path_type=Path)
    for option in (
        click.option("--overwrite", is_flag=True, help="Replace an earlier output and report."),
        click.option("--report", type=path, help="The HTML report.  [default: the output's name with .html]"),
        click.option("-o", "--output", type=path, required=True, help="The result: a name ending in .zarr or .h5ad."),
    ):
        command = option(command)
    return command


def text_format(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add ``--sep``, ``--header`` and ``--decimal``."""
    for option in (
        click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark of text files."),
        click.option("--header", type=click.IntRange(0), help="The line of DATA's header, from 0.  [default: found]"),
        click.option("--sep", help="The separator of DATA, such as ';' or tab.  [default: found]"),
    ):
        command = option(command)
    return command


def take_text_format(arguments: dict[str, Any]) -> dict[str, Any]:
    """Take the options of `text_format` out of a command's arguments."""
    return {name: arguments.pop(name) for name in ("sep", "header", "decimal")}


def destinations(output: Path, report: Path | None) -> tuple[Path, Path]:
    """Return the paths of the result and of its report."""
    if output.suffix not in (ZARR, H5AD):
        raise ValueError(f"--output must end in {ZARR} or {H5AD}, got {str(output)!r}.")
    return output, report or output.with_suffix(".html")


def shapes_files(name: str | None) -> list[Path]:
    """Return the GeoJSON file that an option names. Any other text is the name of an element."""
    return [Path(name)] if name is not None and Path(name).suffix.lower() in (".geojson", ".json") else []
