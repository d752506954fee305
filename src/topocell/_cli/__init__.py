"""The command line. Only click is imported until a command runs, so that ``--help`` is instant."""

import gc

import click

from .. import __version__
from .console import Group
from .cytometry import cytometry
from .demo import demo
from .landscapes import landscapes
from .topact import topact


@click.group(
    "topocell",
    cls=Group,
    commands=[demo, topact, landscapes, cytometry],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="topocell")
def main() -> None:
    """Find rare cells and measure how they are arranged.

    Each command writes a zarr store or an h5ad file, and an HTML report. Start with `topocell demo`.
    """
    # At Python's default, the collector spends most of a second walking the objects that the imports make.
    gc.set_threshold(30_000)
