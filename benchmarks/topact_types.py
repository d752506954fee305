"""Types without a full reference: from nothing, from marker lists, and with one type left out.

    python benchmarks/topact_types.py free | markers | missing | controls
    python benchmarks/topact_types.py peers --ficture ficture-env/bin/ficture

TOPOCELL_DATA names the folder of public data. Each sub-command prints a Markdown table.
"""

import argparse
import logging
import sys
import time

import numpy as np
import pandas as pd
import topact_data as sets
from threadpoolctl import threadpool_limits
from topact_accuracy import FIRST_SEED, multinomial
from topact_data import as_slide, labels_at, percent, print_table
from topact_peers import true_types
from topact_peers_free import ficture_factors, sainsc_factors
from topact_real import LABELLED, labelled, molecules_of, scored

import topocell as tc

REAL = {title: LABELLED[title] for title in sets.MARKERS}
PAPER = "The paper's tissue"
# Types that the pancreas does not have, by markers that its panel does.
ABSENT = {
    "kidney tubule": ["UMOD", "AQP2", "SLC22A8", "SLC4A1"],
    "hepatocyte": ["ADH4", "APOA5", "CYP3A4", "HAMP"],
    "erythroblast": ["HEMGN", "AHSP", "ALAS2"],
}
# For the peers: µm in a unit, Sainsc's pixel in units, and its bandwidths.
SCALES = {
    "Xenium pancreas": (1, 2, (2, 3)),
    "ISS hippocampus": (1 / 3, 6, (2, 4)),
    "MERFISH ileum": (0.109, 8, (2, 4)),
    PAPER: (0.5, 1, (2, 4)),
}


def markers_of(title):
    return {name: genes.split() for name, genes in sets.MARKERS[title].items()}


def named_by_majority(labels, truth):
    """Give each label the true type that most of its cells have. Unassigned cells are wrong."""
    labels = np.asarray(labels).astype(str)
    names = pd.crosstab(labels, np.asarray(truth)).idxmax(axis=1)
    return names.mask(names.index.isin(["unassigned", "-1"]), "")[labels].to_numpy()


def paper(number=0, size=500):
    """The paper's tissue, with every third spot of every third row as a cell."""
    sdata = tc.datasets.synthetic_tissue(sets.kidney_profiles(), size=size, rng=FIRST_SEED + number)
    y, x = np.indices((types := true_types(sdata)).shape)[:, ::3, ::3].reshape(2, -1)
    cells = pd.DataFrame({"x": x, "y": y, "cell_type": np.array(sets.KIDNEY_TYPES)[types[y, x]]})
    return sets.RealSet(sdata, multinomial(), cells, {})


def timed(data, reference):
    start = time.process_time()
    result = labelled(data._replace(reference=reference))
    return result, labels_at(result["topact"], data.cells), time.process_time() - start


def mirrored(data, axis):
    """The same slide, on which the fit draws other patches."""
    molecules = molecules_of(data)
    return data._replace(
        sdata=as_slide(molecules.assign(**{axis: -molecules[axis]})),
        cells=data.cells.assign(**{axis: -data.cells[axis]}),
    )


def recalls(labels, data):
    truth = data.cells["cell_type"].to_numpy()
    right = pd.Series(named_by_majority(labels, truth) == truth)
    return right.mean(), right.groupby(truth).mean()


def free(args):
    """No reference: the agreement when each type is named by its majority."""
    rows = []
    for title, load in REAL.items():
        data = load()
        result, labels, _ = timed(data, None)
        agreement, by_type = recalls(labels, data)
        others = [recalls(timed(other := mirrored(data, axis), None)[1], other)[0] for axis in "xy"]
        row = {"Data": title, "Types": len(tc.get.types(result)), "Agreement": percent(agreement)}
        rows.append(row | {"Balanced": percent(by_type.mean()), "Mirrored": ", ".join(map(percent, others))})
    print_table(rows)
    for size in (500, 1000):
        found = [recalls(timed(data := paper(number, size), None)[1], data) for number in range(args.tissues)]
        shares, by_type = np.array([own for own, _ in found]), pd.DataFrame([own for _, own in found])
        print(f"\n{PAPER}, {size}²: {percent(shares.mean())}, from {percent(shares.min())} to {percent(shares.max())}.")
        print("Tissues in which most of a type has a type of its own:", (by_type > 0.5).sum().to_dict())


def markers(args):
    """Marker lists beside the full reference."""
    rows = []
    for title, load in REAL.items():
        data = load()
        result, labels, _ = timed(data, markers_of(title))
        rows.append(
            {
                "Data": title,
                "Markers": percent((labels == data.cells["cell_type"]).mean()),
                "Full reference": percent(scored(labelled(data), data).accuracy),
                "Spots of new types": percent(result["topact"].obs["topact_unknown"].mean()),
            }
        )
    print_table(rows)


def missing(args):
    """Where a type goes when the reference lacks it."""
    pancreas, rows = sets.xenium_pancreas(), []
    for title, slides in ((PAPER, map(paper, range(args.tissues))), ("Xenium pancreas", [pancreas])):
        found = pd.DataFrame(_left_out(data, name) for data in slides for name in sorted(set(data.cells["cell_type"])))
        for name, own in found.groupby("name"):
            taken = own[own["wrong"] > 0.3]
            rows.append(
                {
                    "Data": title,
                    "Left out": name,
                    "Gets another's name": percent(own["wrong"].mean()),
                    "Slides over 30%": f"{len(taken)} of {len(own)}",
                    "Mostly": taken["taker"].mode()[0] if len(taken) else "",
                    "Others in a new type": percent(own["others"].mean()),
                }
            )
    print_table(rows)


def _left_out(data, name):
    if isinstance(data.reference, pd.DataFrame):
        reference = data.reference[[own for own in data.reference if data.renaming.get(own, own) != name]]
    else:
        reference = multinomial(name)
    result, labels, _ = timed(data, reference)
    new, own = np.isin(labels, tc.get.types(result).query("learnt").index), data.cells["cell_type"].to_numpy() == name
    wrong = own & ~new & (labels != "unassigned")
    taker = pd.Series(labels[wrong]).mode().get(0)
    return {"name": name, "wrong": wrong.sum() / own.sum(), "taker": taker, "others": new[~own].mean()}


def controls(args):
    """Inputs in which no type may be made up."""
    rows = []
    for title, load in (REAL | {"Stereo-seq brain": sets.stereoseq_brain, PAPER: paper}).items():
        molecules = molecules_of(load())
        molecules["gene"] = np.random.default_rng(0).permutation(molecules["gene"].to_numpy())
        n_types = len(tc.get.types(tc.tl.topact(as_slide(molecules), n_jobs=1, copy=True)))
        rows.append((f"{title}, genes shuffled: types learnt", n_types))
    shares = [labelled(paper(number))["topact"].obs["topact_unknown"].mean() for number in range(args.tissues)]
    rows.append((f"{PAPER}, whole reference: most spots in a new type (%)", percent(max(shares))))
    for title, load in (LABELLED | {"Stereo-seq brain": sets.stereoseq_brain}).items():
        flagged = labelled(load())["topact"].obs["topact_unknown"].mean()
        rows.append((f"{title}, its reference: spots in a new type (%)", percent(flagged)))
    labels = timed(sets.xenium_pancreas(), markers_of("Xenium pancreas") | ABSENT)[1]
    rows.append(("Xenium pancreas, lists of three absent types: their cells", np.isin(labels, list(ABSENT)).sum()))
    print_table({"Control": title, "Result": value} for title, value in rows)


def peers(args):
    """Agreement (types) and CPU seconds without a reference, on one thread. Sainsc has its better bandwidth."""
    rows = []
    for title, (microns, pixel, bandwidths) in SCALES.items():
        data = (REAL | {PAPER: paper})[title]()
        molecules, places = molecules_of(data), data.cells[["x", "y"]]
        molecules["count"] = molecules.get("count", 1)
        if not rows:  # scanpy compiles too
            sainsc_factors(molecules, places, pixel, bandwidths[-1])
        theirs = [sainsc_factors(molecules, places, pixel, bandwidth) for bandwidth in bandwidths]
        runs = {"topocell": timed(data, None)[1:], "Sainsc": max(theirs, key=lambda run: recalls(run[0], data)[0])}
        if args.ficture and title in args.ficture_on:
            runs["FICTURE"] = ficture_factors(molecules, places, microns, 20, args.ficture)
        cells = {
            name: f"{percent(recalls(labels, data)[0])} ({len(set(labels) - {'unassigned', -1})}), {seconds:.1f} s"
            for name, (labels, seconds) in runs.items()
        }
        rows.append({"Data": title} | cells)
        print(rows[-1], file=sys.stderr)
    print_table(rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    benchmarks = {function.__name__: function for function in (free, markers, missing, controls, peers)}
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--tissues", type=int, default=10, help="how many of the paper's tissues")
    parser.add_argument("--ficture", help="its program; without it FICTURE is skipped")
    parser.add_argument("--ficture-on", nargs="+", choices=SCALES, default=list(SCALES), help="it takes minutes each")
    args = parser.parse_args()
    logging.getLogger("topocell").setLevel(logging.ERROR)
    tc.tl.topact(tc.datasets.synthetic_tissue(size=100))  # imports and compiles
    with threadpool_limits(1):
        benchmarks[args.benchmark](args)
