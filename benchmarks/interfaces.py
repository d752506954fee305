"""Time every public function, plot and command, and write the table of docs/benchmarks/interfaces.md.

    python benchmarks/interfaces.py                      # everything
    python benchmarks/interfaces.py slide 'pl.xshift*'   # areas, or patterns of names
    python benchmarks/interfaces.py tl.mapper --sizes usual large
    python benchmarks/interfaces.py --table              # measure nothing; put the cached figures in the docs

Figures are merged into a results file, so single entries can be measured again. The first run after an installation
or an edit also compiles the kernels: run it twice. TOPOCELL_DATA names the folder of public data. It needs Linux.
"""

import argparse
import gc
import io
import json
import logging
import multiprocessing
import re
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stderr, redirect_stdout
from fnmatch import fnmatchcase
from functools import partial
from operator import attrgetter
from pathlib import Path

from interfaces_entries import AREAS, ENTRIES, SCALES, Inputs

import topocell as tc
from topocell._cli import main as command_line

PAGE = Path(__file__).parents[1] / "docs/benchmarks/interfaces.md"
MODULES = ("io", "pp", "tl", "get", "pl", "datasets")
LONGEST_REPEATED = 8  # seconds
HEADER = (
    "| Entry | Small: first (s) | later (s) | peak (MB) | Large: first (s) | later (s) | peak (MB) | Compiling (s) |"
)


def check_complete():
    public = {f"{module}.{name}" for module in MODULES for name in getattr(tc, module).__all__}
    public |= {f"topocell {name}" for name in command_line.commands}
    if missing := public - {name.split(",")[0] for name in ENTRIES}:
        sys.exit(f"interfaces_entries.py has no entry for {', '.join(sorted(missing))}.")


def megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def measure(call):
    """Return a call's seconds, those of them in numba's compiler, and how far it raised the resident memory."""
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    resident, start = megabytes("VmRSS"), time.perf_counter()
    from numba.core import event

    # Ufuncs announce only their passes. The listener counts nested events once.
    compiler = event.TimingListener()
    with event.install_listener("numba:compile", compiler), event.install_listener("numba:run_pass", compiler):
        call()
    return {
        "first": time.perf_counter() - start,
        "peak": megabytes("VmHWM") - resident,
        "compiling": compiler.duration if compiler.done else 0,
    }


def in_new_process(function, *args):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        return pool.submit(function, *args).result()


def measure_command(arguments):
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as errors:
        try:
            return measure(partial(command_line, arguments, standalone_mode=False))
        except SystemExit:
            raise RuntimeError(errors.getvalue()) from None


class Session(Inputs):
    """The calls of one process. An entry that needs another's result gets it from `after`."""

    def __init__(self, size, folder):
        super().__init__(size, folder)
        self.results = {}

    def after(self, name):
        """Return what an entry returned, or else the object that it changed."""
        if name not in self.results:
            self.prepare(name)()
        return self.results[name]

    def prepare(self, name):
        args, options = ENTRIES[name](self)
        path = name.split(",")[0]

        def call():
            if path.startswith("pl."):
                import matplotlib.pyplot as plt

                attrgetter(path)(tc)(*args, **options, show=False)
                plt.gcf().savefig(io.BytesIO(), format="png")
                plt.close("all")
                return
            function = options.get("function") or attrgetter(path)(tc)
            result = function(*args, **{key: value for key, value in options.items() if key != "function"})
            self.results[name] = args[0] if result is None else result

        return call

    def time(self, name):
        if name.startswith("topocell "):
            arguments = [name.split(",")[0].split()[1], *map(str, ENTRIES[name](self)[0])]
            return in_new_process(measure_command, arguments)
        figures = measure(self.prepare(name))
        if figures["first"] < LONGEST_REPEATED:
            figures["later"] = measure(self.prepare(name))["first"]
        return figures


def measure_area(names, size, results_file):
    import anndata  # noqa: F401
    import matplotlib
    import numba  # noqa: F401

    from topocell._log import logger

    matplotlib.use("agg")
    logger.setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        session = Session(size, Path(folder))
        for name in names:
            figures = session.time(name)
            print(f"{name:36} {size:6}", *(f"{key} {value:.3f}" for key, value in figures.items()), flush=True)
            results = read(results_file)
            results.setdefault(name, {})[size] = figures
            results_file.write_text(json.dumps(results, indent=1))


def read(results_file):
    return json.loads(results_file.read_text()) if results_file.exists() else {}


def seconds(value):
    if value is None:
        return "–"
    return "<0.01" if value < 0.005 else f"{value:.2f}" if value < 10 else f"{value:.0f}"


def table(results):
    lines = [HEADER, "|---|" + "--:|" * 7]
    for area, entries in AREAS.items():
        lines.append(f"| **{area.capitalize()}** |" + " |" * 7)
        for name in entries:
            sizes = [results[name][size] for size in sizes_of(area, ("small", "large"))]
            cells = [[seconds(row["first"]), seconds(row.get("later")), f"{max(0, row['peak']):,.0f}"] for row in sizes]
            function, comma, note = name.partition(",")
            compiling = f"{max(row['compiling'] for row in sizes):.2g}"
            row = [f"`{function}`{comma}{note}", *cells[0], *(cells[1] if cells[1:] else "–––"), compiling]
            lines.append(f"| {' | '.join(row)} |")
    return "\n".join(lines) + "\n"


def sizes_of(area, sizes):
    """The public data sets have one size."""
    return [size for size in sizes if area != "public" or size == "small"]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--sizes", nargs="+", choices=SCALES, default=["small", "large"])
    parser.add_argument("--results", type=Path, default=Path(tempfile.gettempdir(), "topocell-interfaces.json"))
    parser.add_argument("--table", action="store_true")
    args = parser.parse_args()
    check_complete()
    if args.table:
        new = table(read(args.results))
        PAGE.write_text(re.sub(r"^\| Entry .*\n(\|.*\n)*", lambda _: new, PAGE.read_text(), count=1, flags=re.M))
        return
    chosen = {
        area: [name for name in entries if any(p == area or fnmatchcase(name, p) for p in args.patterns)]
        for area, entries in AREAS.items()
    }
    if not any(chosen.values()):
        parser.error(f"No entry matches. The areas are {', '.join(AREAS)}.")
    for area, names in chosen.items():
        for size in sizes_of(area, args.sizes) if names else ():
            in_new_process(measure_area, names, size, args.results)


if __name__ == "__main__":
    main()
