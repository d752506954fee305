"""One HTML page, with its pictures inside, that says what a command did."""

import base64
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from importlib.resources import files
from io import BytesIO
from numbers import Integral, Real
from pathlib import Path
from typing import Any, NamedTuple

import click
import jinja2
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from .. import __version__
from .._log import logger
from .console import COMMAND_LINE, describe, notes

MAX_ROWS = 300
_DPI = 150


class Picture(NamedTuple):
    """A PNG, and its width on the page in CSS pixels."""

    caption: str
    png: bytes
    width: int


class Table(NamedTuple):
    """Cells as text. `numeric` tells which columns are aligned right."""

    title: str
    caption: str
    header: list[str]
    numeric: list[bool]
    rows: list[list[str]]
    n_rows: int


class Report:
    """Collects headline figures, pictures and tables. The parameters and the log come from the running command."""

    def __init__(self, title: str, subject: str) -> None:
        matplotlib.use("agg")
        self.title, self.subject = title, subject
        self.headlines: dict[str, str] = {}
        self.pictures: list[Picture] = []
        self.tables: list[Table] = []
        self.chosen: dict[str, Any] = {}

    def picture(self, caption: str, plot: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        """Add what a function of `pl` draws."""
        earlier = set(plt.get_fignums())
        try:
            plot(*args, show=False, **kwargs)
            png = BytesIO()
            plt.savefig(png, format="png", dpi=_DPI, bbox_inches="tight", metadata={"Software": "topocell"})
            pixels = int.from_bytes(png.getvalue()[16:20])
            self.pictures.append(Picture(caption, png.getvalue(), round(pixels * 84 / _DPI)))
        except Exception as error:  # a picture is not worth the result of a long run
            logger.warning(f"The report lacks a picture, because pl.{plot.__name__} failed: {describe(error)}")
        finally:
            for number in set(plt.get_fignums()) - earlier:
                plt.close(number)

    def table(self, title: str, frame: pd.DataFrame, caption: str = "") -> None:
        """Add the first rows of a table, with its index as the first column."""
        header = [str(name) for name in (frame.index.name or "", *frame.columns)]
        numeric = [False, *(dtype.kind in "iuf" for dtype in frame.dtypes)]
        shown = frame.head(MAX_ROWS)
        columns = [map(str, shown.index), *(_column_as_text(column) for _, column in shown.items())]
        rows = [list(row) for row in zip(*columns, strict=True)]
        self.tables.append(Table(title, caption, header, numeric, rows, len(frame)))

    def facts(self, title: str, facts: Mapping[str, Any]) -> None:
        """Add a table of names and values."""
        rows = [[name, as_text(value)] for name, value in facts.items() if value is not None]
        self.tables.append(Table(title, "", [], [False, False], rows, len(rows)))

    def write(self, path: Path) -> None:
        """Write the page."""
        ctx = click.get_current_context()
        parameters = []
        for parameter in ctx.command.params:
            name = parameter.name or ""
            given = ctx.get_parameter_source(name) is not click.core.ParameterSource.DEFAULT
            value = ctx.params.get(name) if given else self.chosen.get(name, ctx.params.get(name))
            if text := as_text(value):
                parameters.append((parameter.opts[-1], text, given))
        environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
        environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
        template = environment.from_string(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
        page = template.render(
            report=self,
            notes=notes(),
            parameters=parameters,
            command=ctx.meta[COMMAND_LINE],
            version=__version__,
            time=f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC",
        )
        path.write_text(page, encoding="utf-8", errors="replace")

    def summary(self, *written: Path) -> list[str]:
        """Return the lines that end a run."""
        return [*(f"{name}: {value}" for name, value in self.headlines.items()), *(f"Wrote {p}" for p in written)]


def as_text(value: Any) -> str:
    """Write a value for people."""
    if isinstance(value, Mapping):
        return ", ".join(f"{name}={as_text(item)}" for name, item in value.items())
    if isinstance(value, list | tuple | np.ndarray):
        return ", ".join(map(as_text, value))
    if pd.isna(value):
        return ""
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, Real):
        return f"{value:,.0f}" if isinstance(value, Integral) or abs(float(value)) >= 1000 else f"{value:.4g}"
    return str(value)


def _column_as_text(column: pd.Series) -> list[str]:
    """Give a column of measurements one number of decimals, unless its values span too wide a range for that."""
    if column.dtype.kind == "f" and len(sizes := column.abs()[np.isfinite(column) & (column != 0)]):
        decimals = max(0, 2 - int(np.floor(np.log10(sizes.median()))), -int(np.floor(np.log10(sizes.min()))))
        if decimals <= 5:
            return ["" if pd.isna(value) else f"{value:,.{decimals}f}" for value in column]
    return list(map(as_text, column))
