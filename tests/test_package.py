"""What holds for the package as a whole."""

import ast
import inspect
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

import topocell as tc

ROOT = Path(tc.__file__).parent
CORES = ("_spots", "_cells", "_topology", "_cytometry", "_stats")
NAMESPACES = ("io", "pp", "tl", "get", "pl", "datasets")
# Any other module is a helper that all may use, and that uses only other helpers.
LAYERS = {"_cli": 4, "__main__": 4, **dict.fromkeys(NAMESPACES, 3), "_data": 2, **dict.fromkeys(CORES, 1)}
HEAVY = {"anndata", "spatialdata", "scanpy", "squidpy", "matplotlib"}
PUBLIC = {
    f"{space}.{name}": getattr(getattr(tc, space), name) for space in NAMESPACES for name in getattr(tc, space).__all__
}


def loaded_after(code):
    listing = subprocess.run(
        [sys.executable, "-c", f"{code}; import sys; print(*sys.modules)"], capture_output=True, check=True
    )
    return set(listing.stdout.decode().split())


def test_importing_the_package_loads_nothing_heavy():
    assert not loaded_after("import topocell; topocell.tl") & {*HEAVY, "numpy", "pandas", "numba"}


def imports_of(file):
    """Yield the dotted name of all that a file imports, inside functions too."""
    package = ".".join(file.relative_to(ROOT.parent).parts[:-1])
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from ([*module.split("."), alias.name] for alias in node.names)


def allowed(importer, name):
    layer = LAYERS.get(importer, 0)
    if name[0] != "topocell" or len(name) == 1:
        return layer > 1 or name[0] not in HEAVY
    if name[1] == importer or (importer, *name[1:3]) == ("_cells", "_spots", "grid"):
        return True
    if name[1] in NAMESPACES:
        return layer >= 3 and not any(part.startswith("_") for part in name[2:])
    return name[1] not in LAYERS or LAYERS[name[1]] < layer or importer == "__main__"


def test_imports_run_one_way():
    against = [
        (str(file.relative_to(ROOT)), ".".join(name))
        for file in ROOT.rglob("*.py")
        for name in imports_of(file)
        if not allowed(file.relative_to(ROOT).parts[0].removesuffix(".py"), name)
    ]
    assert against == []


def test_the_cores_load_no_data_structures_or_plots():
    files = [file for core in CORES for file in (ROOT / core).glob("[!_]*.py")]
    assert not loaded_after("; ".join(f"import topocell.{file.parent.name}.{file.stem}" for file in files)) & HEAVY


def test_only_the_first_part_of_a_private_path_has_an_underscore():
    for file in ROOT.rglob("*.py"):
        first, *rest = [part for part in file.relative_to(ROOT).parts if part not in NAMESPACES]
        assert first.startswith("_") and all(part == "__init__.py" or part[0] != "_" for part in rest), file


def test_warnings_go_through_the_logger():
    assert [file for file in ROOT.rglob("*.py") if "warnings.warn(" in file.read_text(encoding="utf-8")] == []


def test_only_one_file_compiles_kernels():
    users = {file.name for file in ROOT.rglob("*.py") for name in imports_of(file) if name[-1] in ("njit", "jit")}
    assert users == {"_jit.py"}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_function_is_documented_and_follows_the_conventions(name):
    function = PUBLIC[name]
    assert "Examples\n" in inspect.getdoc(function)
    if inspect.isfunction(function):
        parameters = inspect.signature(function).parameters
        assert sum(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters.values()) <= 3
        assert [p for p in parameters if p not in function.__doc__] == []
        assert not name.startswith("pl.") or {"ax", "show"} <= parameters.keys()
