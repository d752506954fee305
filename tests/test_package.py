"""What holds for the package as a whole."""

import ast
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

import topocell as tc

CORES = ("_spots", "_topology", "_cytometry")
HEAVY = {"anndata", "spatialdata", "scanpy", "squidpy", "matplotlib"}
PUBLIC = {
    f"{space}.{name}": getattr(getattr(tc, space), name)
    for space in ("io", "pp", "tl", "get", "pl", "datasets")
    for name in getattr(tc, space).__all__
}


def loaded_after(code):
    listing = subprocess.run(
        [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], capture_output=True, check=True
    )
    return set(listing.stdout.decode().split())


def test_importing_the_package_loads_nothing_heavy():
    assert not loaded_after("import topocell; topocell.tl") & {*HEAVY, "numpy", "pandas", "numba"}


@pytest.mark.parametrize("core", CORES)
def test_a_core_imports_no_data_structures_plots_or_other_core(core):
    files = sorted((Path(tc.__file__).parent / core).glob("*.py"))
    banned = HEAVY | {*CORES, "io", "pp", "tl", "get", "pl", "datasets", "_elements"} - {core}
    for file in files:  # imports inside functions too
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                assert not {alias.name.split(".")[0] for alias in node.names} & HEAVY, file
            elif isinstance(node, ast.ImportFrom) and node.level != 1:
                assert (node.module or node.names[0].name).split(".")[0] not in banned, file
    loaded = loaded_after("; ".join(f"import topocell.{core}.{file.stem}" for file in files if file.stem != "__init__"))
    assert not loaded & {*HEAVY, *(f"topocell.{other}" for other in CORES if other != core)}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_function_is_documented_and_follows_the_conventions(name):
    function = PUBLIC[name]
    assert "Examples\n" in inspect.getdoc(function)
    if inspect.isfunction(function):
        parameters = inspect.signature(function).parameters
        assert sum(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters.values()) <= 3
        assert [p for p in parameters if p not in function.__doc__] == []
        assert not name.startswith("pl.") or {"ax", "show"} <= parameters.keys()
