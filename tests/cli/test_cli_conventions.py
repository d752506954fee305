import logging
import os
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import click
import pytest
from cli.cli_calls import Page, call, files, refusal, succeeds

import topocell as tc
from topocell._cli import main
from topocell._cli.console import _as_options
from topocell._cli.inputs import read_object
from topocell._cli.report import Report
from topocell._data.outputs import write_table

RUN = "landscapes cells.csv --groupby cloud --radii 0 60 8 --codensities 0 90 8"
pytestmark = pytest.mark.usefixtures("cells")


def test_help_imports_no_scientific_package():
    command = [sys.executable, "-X", "importtime", "-m", "topocell", "topact", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.startswith("Usage: topocell topact")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"numpy", "pandas", "matplotlib", "jinja2", "tqdm"}


def test_bare_command_lists_the_commands():
    assert all(name in call("").output for name in ("demo", "topact", "landscapes", "cytometry"))
    assert tc.__version__ in call("--version").output


@pytest.mark.parametrize("name", main.commands)
def test_every_option_is_documented(name):
    manual = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text(encoding="utf-8")
    options = [parameter.opts[-1] for parameter in main.commands[name].params if isinstance(parameter, click.Option)]
    assert [option for option in options if f"`{option}" not in manual] == []


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--fast", "No such option"),
        ("landscape cells.csv", "No such command"),
        ("landscapes absent.csv -o out.h5ad", "absent.csv"),
        ("landscapes cells.csv", "--output"),
        (f"{RUN} -o out.csv", "must end in .zarr or .h5ad"),
        (f"{RUN} -o cells.csv/out.h5ad", "Cannot write"),
        (f"{RUN} -o out.h5ad --report out.h5ad", "would change the output"),
        (f"{RUN} -o out.zarr --report out.zarr/report.html", "would change the output"),
        (f"{RUN} -o out.h5ad --report cells.csv --overwrite", "would change the input"),
        (f"{RUN} -o new/folder/out.h5ad --n-neighbors 0", "n_neighbors must be"),
    ],
)
def test_mistakes_take_one_line(line, cause):
    assert cause in refusal(line)


@pytest.mark.parametrize(
    ("said", "shown"),
    [
        ("Pass store= to stream, or a larger spot_size=.", "Pass --stream to stream, or a larger --spot-size."),
        ("cell_type_key='a' is not in obs", "--cell-type-key 'a' is not in obs"),
        ("Pass columns={'x': '...', 'gene': '...'}.", "Pass --column x=NAME --column gene=NAME."),
        ("Using radii=[3, 5].", "Using --radii 3,5."),
        ("Pass overwrite=True.", "Pass --overwrite."),
        ("data/section=1/a.csv, with tile_size=3", "data/section=1/a.csv, with tile_size=3"),
    ],
)
def test_advice_names_options(said, shown):
    assert _as_options(said, main.commands["topact"]) == shown


@pytest.mark.usefixtures("no_pictures")
class TestOutputs:
    @pytest.mark.parametrize("name", ["out.h5ad", "out.html"])
    def test_nothing_is_overwritten_unasked(self, name):
        succeeds(f"{RUN} -o out.h5ad")
        assert "--overwrite" in refusal(f"{RUN} -o out.h5ad")
        succeeds(f"{RUN} -o out.h5ad --overwrite")
        Path(name).write_text("mine")
        assert "never replaced" in refusal(f"{RUN} -o out.h5ad --overwrite")

    @pytest.mark.parametrize("name", ["out.h5ad", "out.zarr"])
    def test_an_output_that_the_user_saved_over_is_theirs(self, name):
        succeeds(f"{RUN} -o {name}")
        adata = read_object(Path(name))
        adata.obs["mine"] = 1
        write_table(adata, Path(name))
        assert "never replaced" in refusal(f"{RUN} -o {name} --overwrite")

    def test_overwrite_replaces_a_store_whole(self):
        succeeds(f"{RUN} -o results/out.zarr")
        succeeds(f"{RUN} -o results/out.zarr --overwrite --degree 0")
        assert read_object(Path("results/out.zarr")).uns["mph_landscape"]["params"]["degree"] == 0
        Path("results/out.zarr/notes.txt").touch()
        assert "never replaced" in refusal(f"{RUN} -o results/out.zarr --overwrite")
        assert sorted(path.name for path in Path("results").iterdir()) == ["out.html", "out.zarr"]
        assert "would change the input" in refusal("landscapes results/out.zarr -o results/out.zarr/a.h5ad")

    def test_other_folders_are_never_replaced(self):
        Path("out.zarr").mkdir()
        Path("out.zarr/thesis.txt").write_text("mine")
        assert "never replaced" in refusal(f"{RUN} -o out.zarr --overwrite")

    def test_full_disk_keeps_the_earlier_result(self, monkeypatch):
        def fail(self, path):
            path.write_text("half")
            raise OSError("No space left on device")

        succeeds(f"{RUN} -o out.h5ad")
        monkeypatch.setattr(Report, "write", fail)
        assert "No space" in refusal(f"{RUN} -o out.h5ad --overwrite")

    def test_output_that_appears_meanwhile_is_kept(self, monkeypatch):
        monkeypatch.setattr(
            Report, "write", lambda self, path: [p.write_text("theirs") for p in (path, Path("out.html"))]
        )
        assert call(f"{RUN} -o out.h5ad").exit_code == 1
        assert Path("out.html").read_text() == "theirs"
        assert not Path("out.h5ad").exists()

    @pytest.mark.skipif(sys.platform == "win32", reason="no signal handlers for SIGTERM")
    def test_termination_leaves_nothing(self, monkeypatch):
        before, handler = files(), signal.getsignal(signal.SIGTERM)
        monkeypatch.setattr(Report, "write", lambda *_: os.kill(os.getpid(), signal.SIGTERM))
        assert call(f"{RUN} -o out.h5ad").exit_code == 1
        assert files() == before
        assert signal.getsignal(signal.SIGTERM) == handler


@pytest.mark.usefixtures("no_pictures")
def test_only_our_own_messages_are_shown(monkeypatch):
    landscape = tc.tl.mph_landscape

    def noisy(*args, **kwargs):
        warnings.warn("their warning", stacklevel=2)
        logging.getLogger("other").warning("their log")
        logging.getLogger("topocell").warning("our warning")
        landscape(*args, **kwargs)

    monkeypatch.setattr(tc.tl, "mph_landscape", noisy)
    shown = succeeds(f"{RUN} -o a.h5ad").stderr
    assert "Computing landscapes" in shown
    assert "Read 320 rows" in shown
    assert "their" not in shown
    assert succeeds(f"{RUN} -o b.h5ad --quiet").output == "Warning: our warning\n"
    assert "Read 320 rows" in Page("b.html").text
    assert succeeds(f"{RUN} -o c.h5ad --debug").stderr.count("their") == 2


def test_nowhere_to_cache_names_the_variable(monkeypatch):
    def uncachable(*args, **kwargs):
        raise RuntimeError("cannot cache function 'f': no locator available for file 'f.py'")

    monkeypatch.setattr(tc.tl, "mph_landscape", uncachable)
    assert "NUMBA_CACHE_DIR" in refusal(f"{RUN} -o out.h5ad")


def test_debug_gives_the_traceback():
    with pytest.raises(KeyError, match="absent"):
        call("landscapes cells.csv --groupby absent -o out.h5ad --debug")


def test_failed_picture_does_not_cost_the_result(monkeypatch):
    def broken(*args, **kwargs):
        raise RuntimeError("no fonts")

    for name in ("mph_landscape", "landscape_profile", "landscape_loop"):
        monkeypatch.setattr(tc.pl, name, broken)
    assert call(f"{RUN} -o out.h5ad").exit_code == 0
    assert Path("out.h5ad").exists()
    assert "no fonts" in Page("out.html").text
