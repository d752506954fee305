"""Writing results into the store that they came from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import anndata

from .._checks import examples
from .._log import logger
from .frames import frames_of
from .objects import install, linked_elements
from .records import PARAMS, keys_of, kind_of
from .spots import keys as topact
from .spots.finding import open_results
from .spots.record import read_record
from .spots.result import Result
from .spots.store_layout import read_quietly, write_elements
from .spots.store_result import REVISION, StoreResult
from .study import keys as study

_LAZY = ("images", "labels", "points")


def save_results(sdata: Any) -> None:
    """Replace the results in the object's store with those in memory, all or none."""
    runs = {key for table in sdata.tables.values() for key in keys_of(table, *topact.KINDS)}
    results = [result for key in runs for result in open_results(sdata, key)]
    root = _store_of(sdata, [result for result in results if isinstance(result, StoreResult)])
    on_disk = {name: element for _, name, element in read_quietly(root, _LAZY).gen_elements()}
    kinds = {name: kind for kind, name, _ in sdata.gen_elements()}

    made: dict[str, tuple[str, str]] = {}  # each element that a result makes, with its kind and the result's key
    tables = {
        name: table
        for name, table in sdata.tables.items()
        if any(map(kind_of, table.uns.values())) or study.DISTANCES in table.uns
    }
    for name, table in tables.items():
        for key in keys_of(table, study.CELLS, study.PATCHES):
            made |= {name: ("tables", key)} | dict.fromkeys(linked_elements(table), ("shapes", key))
    kept, gone, revised = set(), set(), {}
    for result in results:
        made |= {name: (kind, result.keys.label) for name, kind in result.keys.elements().items()}
        gone |= _of_other_layouts(result)
        kept |= (same := _unchanged(result, root, on_disk))
        if result.keys.planes in same and result.keys.details not in same:
            revised[result.table_key] = {
                result.keys.label: result.record | {REVISION: result.record.get(REVISION, 0) + 1}
            }
    for name, (kind, key) in made.items():
        if (root / kind / name).exists() and not any((table / "uns" / key).exists() for table in root.glob("tables/*")):
            raise FileExistsError(
                f"{root} has {kind}[{name!r}], which is no result of topocell. Run the step with another key_added=."
            )

    lacking = {
        name
        for table in tables.values()
        for name in linked_elements(table)
        if name in kinds and not (root / kinds[name] / name).exists()
    }
    elements = {name: sdata[name] for name in {*made, *tables, *lacking} - kept if name in kinds}
    for name, uns in revised.items():
        elements[name] = install(elements[name], copy=True, uns=uns)
    kinds |= {name: made[name][0] for name in gone - kinds.keys()}
    places = {name: root / kinds[name] / name for name in {*elements, *gone} - kept}
    write_elements(root, elements, places)

    for name, uns in revised.items():
        install(sdata, table_key=name, uns=uns)
    # What was computed lazily from the old files must now be read from the new.
    stored = [entry for entry in read_quietly(root, _LAZY).gen_elements() if entry[1] in elements]
    lazy: dict[str, Any] = {kind: {name: element for own, name, element in stored if own == kind} for kind in _LAZY}
    install(sdata, **lazy)
    logger.info(f"Wrote {examples(sorted(elements), 20) or 'nothing'} to {root}.")


def _of_other_layouts(result: Result) -> set[str]:
    """Return the elements that an earlier run under the same key may have left, and that this one replaces."""
    keys, layout = result.keys, result.record[topact.LAYOUT]
    of_spots, of_store = {keys.table, keys.spots}, {keys.details, keys.planes, keys.counts}
    rasters = set() if keys.types in result.data else {keys.raster, keys.types}
    return {topact.SPOTS: of_store, topact.STORE: of_spots | {keys.planes}, topact.BINS: of_spots | of_store | rasters}[
        layout
    ]


def _store_of(sdata: Any, streamed: list[StoreResult]) -> Path:
    roots = {
        result.folder.parents[1] for result in streamed if result.whole and result.folder and not result.keys.suffix
    }
    if sdata.path is None and len(roots) != 1:
        raise ValueError(
            "sdata is not that of one store: it was made in memory, cropped or concatenated. "
            "Save all of it with sdata.write(path)."
        )
    root = Path(sdata.path or roots.pop()).resolve()
    if not (root / "zarr.json").is_file():
        raise ValueError(
            f"{root} is gone, or is not a store of zarr version 3. Save all of sdata with sdata.write(path)."
        )
    return root


def _unchanged(result: Result, root: Path, on_disk: Mapping[str, Any]) -> set[str]:
    """Return the lazy elements of a streamed result that the store already holds as they are."""
    keys = result.keys
    if not isinstance(result, StoreResult) or not result.whole or result.folder != root / "images" / keys.details:
        return set()
    stored = read_record(anndata.read_zarr(root / "tables" / keys.types), keys.label)[PARAMS]
    relabelled = any(stored[name] != result.record[PARAMS][name] for name in ("threshold", "refine"))
    names = [keys.planes, keys.counts, *([] if relabelled else [keys.details, keys.raster])]
    return {
        name
        for name in names
        if name not in result.data or (name in on_disk and _frames(on_disk[name]) == _frames(result.data[name]))
    }


def _frames(element: Any) -> dict[str, Any]:
    return {system: matrix.round(9).tolist() for system, matrix in frames_of(element).items()}
