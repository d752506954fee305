"""What `io.read_transcripts` stores."""

# The points element and its columns.
POINTS = "transcripts"
X = "x"
Y = "y"
GENE = "gene"
COUNT = "count"

# Of a vendor's folder: the table of cells, and their outlines.
CELLS = "table"
OUTLINES = "cell_boundaries"

# The record, in ``sdata.attrs[ATTRS][POINTS]``. A value that only a full pass can tell is None without one.
ATTRS = "topocell"
PLATFORM = "platform"
UNIT = "unit"
MICRONS_PER_UNIT = "microns_per_unit"
SCALE = "scale"  # the units of the global system in one of the element
SOURCE = "source"  # the file's path, size and time of change, and the columns that were read
FOLDER = "folder"  # whether the files beside it were read too
ANCHORS = "anchors"  # [row, gene, x, y] of a few molecules, which tell whether they have been moved
SCANNED = "scanned"
N_ROWS = "n_rows"  # of the element if scanned, else of the file (estimated for text)
N_MOLECULES = "n_molecules"
N_GENES = "n_genes"
SECTIONS = "sections"  # {column of the element: its values}
DROPPED = "dropped"  # {reason: molecules}

# Reasons for dropping a molecule, which counts under the first that applies.
OTHER_SECTION = "other_section"
NO_GENE = "no_gene"
CONTROL = "control"
LOW_QUALITY = "low_quality"
REASONS = (OTHER_SECTION, NO_GENE, CONTROL, LOW_QUALITY)
