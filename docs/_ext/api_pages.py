"""Write the API reference from each public module's `__all__`: a page for every name, and tables grouped by method."""

import inspect
from pathlib import Path

from jinja2 import Environment, FileSystemLoader

import topocell

MODULES = ["io", "pp", "tl", "get", "pl", "datasets"]
# A name belongs to the method whose private package defines it, as `_topact` in topocell.tl._topact.run.
METHODS = {
    "_transcripts": "Reading transcripts",
    "_topact": "TopACT",
    "_evaluation": "Evaluation",
    "_study": "Cells, structures and cohorts",
    "_landscapes": "Persistence landscapes",
    "_cytometry": "Cytometry",
    "_results": "Saving results",
    "_public": "Public data",
}
CLASSES = {"Classifier": "_topact", "LabelScores": "_evaluation"}  # defined in the data layer
SIMULATED, OTHER = "Simulated data", "Other"


def public_objects():
    for module in MODULES:
        namespace = getattr(topocell, module)
        for name in namespace.__all__:
            yield module, name, getattr(namespace, name)


def heading(module, obj):
    package = CLASSES.get(obj.__name__, obj.__module__.split(".")[2])
    return METHODS.get(package, SIMULATED if module == "datasets" else OTHER)


def write_pages(app):
    templates = Environment(loader=FileSystemLoader(Path(app.srcdir, "_templates")), trim_blocks=True)
    groups = {title: [] for title in [*METHODS.values(), SIMULATED, OTHER]}
    pages = {}
    for module, name, obj in public_objects():
        groups[heading(module, obj)].append(f"{module}.{name}")
        pages[f"topocell.{module}.{name}.rst"] = templates.get_template("api_object.rst").render(
            module=module, name=name, is_class=inspect.isclass(obj)
        )
    pages["tables.md.inc"] = templates.get_template("api_tables.md").render(groups=groups)

    folder = Path(app.srcdir, "generated")
    folder.mkdir(exist_ok=True)
    for stale in folder.glob("topocell.*.rst"):
        if stale.name not in pages:
            stale.unlink()
    for name, text in pages.items():
        path = folder / name
        # An untouched file is not read again by the next build.
        if not path.exists() or path.read_text(encoding="utf-8") != text:
            path.write_text(text, encoding="utf-8")


def setup(app):
    app.connect("builder-inited", write_pages)
    return {"parallel_read_safe": True}
