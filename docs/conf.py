"""Build the site with `sphinx-build -W docs docs/_build/html`. Add `-D nb_execution_mode=off` to skip the notebooks."""

import os
import sys
from pathlib import Path

import topocell

sys.path.insert(0, str(Path(__file__).parent / "_ext"))

project = "topocell"
author = "The topocell developers"
copyright = author
release = topocell.__version__

extensions = [
    "myst_nb",
    "sphinx.ext.autodoc",
    "sphinx.ext.autosummary",
    "sphinx.ext.napoleon",
    "sphinx.ext.viewcode",
    "sphinx_copybutton",
    "api_pages",
]
templates_path = ["_templates"]
# The files under benchmarks/ are sections of benchmarks.md, not pages.
exclude_patterns = ["_build", "_templates", "benchmarks/*", "**/.ipynb_checkpoints"]
default_role = "literal"

myst_enable_extensions = ["colon_fence", "deflist", "dollarmath"]
myst_heading_anchors = 3

autosummary_generate = False
autodoc_member_order = "bysource"
python_maximum_signature_line_length = 80
python_use_unqualified_type_names = True
napoleon_google_docstring = False
napoleon_use_param = False  # Keeps parameters that share a description together.
napoleon_use_ivar = True
napoleon_custom_sections = ["Returns"]  # These are prose and lists of stored keys, which napoleon would read as types.

nb_execution_mode = "force"
nb_execution_timeout = 900
nb_execution_raise_on_error = True
nb_execution_show_tb = True
if not Path(os.environ.get("TOPOCELL_DATA", ""), "cohort-tnbc", "cells.parquet").exists():  # which has no download
    nb_execution_excludepatterns = ["cohort_arrangement.ipynb"]
nb_execution_in_temp = True
nb_merge_streams = True
# The notebooks' kernels inherit these: their figures need the inline backend, and a page needs no progress bars.
os.environ["MPLBACKEND"] = "module://matplotlib_inline.backend_inline"
os.environ["TQDM_MININTERVAL"] = "1e9"
os.environ["PYTHONWARNINGS"] = "ignore:IProgress not found"

html_theme = "pydata_sphinx_theme"
html_title = "topocell"
html_static_path = ["_static"]
html_css_files = ["site.css"]
html_sidebars = {"index": [], "benchmarks": []}
html_theme_options = {"navbar_align": "left", "show_toc_level": 2}
html_sourcelink_suffix = ""  # So that a tutorial's source link gives a notebook.
copybutton_exclude = ".linenos, .gp, .go"
