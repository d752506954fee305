"""TopACT's accuracy: the benchmark of Benjamin et al. (2024) beside the peers, and harder cases.

    python benchmarks/topact_accuracy.py paper --rctd-python rctd-env/bin/python --figure accuracy.svg
    python benchmarks/topact_accuracy.py robustness | rare

TOPOCELL_DATA names the folder of public data. Each sub-command prints a Markdown table.
"""

import argparse
import json
import logging
import sys
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import topact_peers as peers
from topact_data import kidney_profiles, kidney_reference, print_table

import topocell as tc
from topocell.datasets._kidney import CAPTURE, KIDNEY_CELLS, tissue_with_truth
from topocell.datasets._molecules import draw_molecules

FIRST_SEED = 1000  # the defaults were chosen on seeds below 100
DIFFUSIONS = range(8)
PUBLISHED = {"spot_size": 1, "radii": range(3, 10), "neighborhood": "square", "threshold": 0.5}
# Each method's title, and its numbers of tissues without and with diffusion.
METHODS = {
    "default": ("Default", 20, 5),
    "unrefined": ("`refine=False`", 20, 5),
    "svm": ("Published SVM", 3, 2),
    "sainsc": ("Sainsc", 5, 2),
    "modal": ("Modal bin 20", 20, 5),
    "rctd": ("RCTD, bin 20", 1, 1),
}
REALISTIC = {
    "uneven_depth": 0.4,
    "gaps": 0.3,
    "size_spread": 0.3,
    "variation": 0.7,
    "platform_effect": 0.5,
    "ambient": 0.1,
}
RARE_TYPES = ["IMMUNE", "PODS", "UROTHELIUM"]
RARE_RADII = [3, 4, 5, 6]


@lru_cache(maxsize=1)
def tissue(seed, **noise):
    return tc.datasets.synthetic_tissue(kidney_profiles(), rng=seed, **noise)


@cache
def multinomial(without=None, shared_genes=1):
    reference = kidney_reference(shared_genes)
    return tc.tl.train_classifier(reference[reference.obs["cell_type"] != without], n_jobs=1)


@cache
def svm(folder):
    if not (path := folder / "svm.npz").exists():
        tc.tl.train_classifier(kidney_reference(), classifier="svm", n_jobs=1).save(path)
    return tc.tl.Classifier.load(path)


def labelled(sdata, reference, **options):
    return tc.tl.topact(sdata, reference, n_jobs=1, copy=True, **options)


def as_raster(sdata, shape):
    """The labels of the spots as a (y, x) raster of numbers, -1 outside the tissue."""
    spots, raster = sdata.tables["topact"], np.full(shape, -1)
    x, y = np.rint(spots.obsm["spatial"]).astype(int).T
    raster[y, x] = spots.obs["topact_type_id"].astype(int) - 1
    return raster


def seeds(n):
    return range(FIRST_SEED, FIRST_SEED + n)


def spread(shares):
    shares = 100 * np.array(shares)
    return f"{shares.mean():.1f}" + (f" ± {shares.std(ddof=1):.1f}" if len(shares) > 1 else "")


class Paper:
    """The accuracy of each method on each tissue, kept in one small file each."""

    def __init__(self, folder, rctd_python):
        self.folder, self.rctd_python = folder, rctd_python
        folder.mkdir(parents=True, exist_ok=True)

    def cached(self, name, compute):
        if not (path := self.folder / f"{name}.json").exists():
            path.write_text(json.dumps(compute()))
            print(name, path.read_text(), file=sys.stderr)
        return json.loads(path.read_text())

    def accuracy(self, method, diffusion, seed):
        if method == "sainsc":
            return self.sainsc(self.sainsc_setting(diffusion), diffusion, seed)
        return self.cached(
            f"{method}-{diffusion}-{seed}", lambda: self.measure(method, tissue(seed, diffusion=diffusion))
        )

    def measure(self, method, sdata):
        if method == "rctd":
            return peers.rctd_accuracy(sdata, self.rctd_python, self.folder / "rctd")
        if method == "modal":
            result = tc.tl.fixed_bins(sdata, size=20, key_added="topact", n_jobs=1, copy=True)
        elif method == "svm":
            result = labelled(sdata, svm(self.folder), **PUBLISHED)
        else:
            result = labelled(sdata, multinomial(), refine={"default": None, "unrefined": False}[method])
        return tc.tl.score_labels(result).accuracy

    def sainsc(self, setting, diffusion, seed):
        name = "sainsc-{}-{}-{signatures}-{log}-{n_genes}-{bandwidth}".format(diffusion, seed, **setting)
        return self.cached(name, lambda: peers.sainsc_accuracy(tissue(seed, diffusion=diffusion), **setting))

    def sainsc_setting(self, diffusion):
        """Tuned on the first of the tissues that it is scored on, which can only favour it."""
        start = self.sainsc_setting(diffusion - 1) if diffusion else peers.SAINSC_START
        names = ["bandwidth"] if diffusion else peers.SAINSC_SETTINGS
        return peers.best_sainsc_setting(lambda setting: self.sainsc(setting, diffusion, FIRST_SEED), start, names)


def paper(args):
    """Every method at each diffusion."""
    runs = Paper(args.cache, args.rctd_python)
    for method in args.rerun:
        for path in [*args.cache.glob(f"{method}-*.json"), *args.cache.glob(f"{method}.npz")]:
            path.unlink()
    methods = [method for method in args.methods if method != "rctd" or args.rctd_python]
    results = pd.DataFrame(
        {"diffusion": diffusion, "seed": seed, "method": method, "accuracy": runs.accuracy(method, diffusion, seed)}
        for diffusion in DIFFUSIONS
        for seed in seeds(args.tissues)
        for method in methods
        if seed - FIRST_SEED < METHODS[method][2 if diffusion else 1]
    )
    rows = []
    for diffusion, part in results.groupby("diffusion"):
        table = part.pivot(index="seed", columns="method", values="accuracy")
        row = {"Diffusion (µm)": diffusion} | {METHODS[m][0]: spread(table[m].dropna()) for m in methods}
        if "default" in methods and (rivals := [m for m in methods if m not in ("default", "unrefined")]):
            row["Least lead"] = f"{100 * (table['default'] - table[rivals].max(axis=1)).min():.1f}"
        rows.append(row)
    print_table(rows)
    print("\nTissues:", results.groupby(["method", "diffusion"]).size().unstack(), sep="\n")
    if "sainsc" in methods:
        print("\nSainsc:", pd.DataFrame(map(runs.sainsc_setting, DIFFUSIONS)), sep="\n")
    if args.figure:
        draw(results, args.figure)


def draw(results, path):
    import matplotlib.pyplot as plt

    means = 100 * results.pivot_table("accuracy", "diffusion", "method")
    figure, ax = plt.subplots(figsize=(6.4, 3.6), layout="constrained")
    for (method, (title, *_)), marker in zip(METHODS.items(), "os^Dvx", strict=True):
        if method in means:
            style = "-" if method in ("default", "unrefined", "svm") else "--"
            ax.plot(means[method], style, marker=marker, markersize=4, label=title.strip("`"))
    ax.set(xlabel="Mean diffusion (µm)", ylabel="Spots labelled correctly (%)", ylim=(None, 100))
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(axis="y", color="0.9")
    ax.legend(frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))
    figure.savefig(path, dpi=130)


def robustness(args):
    """Accuracy and calibration, with and without a platform effect and ambient molecules."""
    rows = []
    for title, noise in {
        "The paper's": {},
        "Platform effect 1, ambient 0.2": {"platform_effect": 1, "ambient": 0.2},
        "Realistic, a third of the genes": REALISTIC,
    }.items():
        scores = {None: [], False: []}
        for seed in seeds(args.tissues):
            for refine, found in scores.items():
                found.append(
                    tc.tl.score_labels(
                        labelled(
                            tissue(seed, **noise),
                            multinomial(shared_genes=1 / 3 if noise is REALISTIC else 1),
                            refine=refine,
                        )
                    )
                )
        for refine, found in scores.items():
            errors = [score.calibration_error for score in found]
            rows.append(
                {
                    "Tissue": title,
                    "Method": METHODS["default" if refine is None else "unrefined"][0],
                    "Accuracy": spread([score.accuracy for score in found]),
                    "Worst": f"{100 * min(score.accuracy for score in found):.1f}",
                    "Balanced": spread([score.balanced_accuracy for score in found]),
                    "Calibration error": f"{np.mean(errors):.3f}",
                    "Largest": f"{max(errors):.3f}",
                }
            )
    print_table(rows)


def planted_tissue(seed):
    """Return a tissue of the common types with a disc of a rare type every 50 spots, and a table of the discs."""
    profiles, random = kidney_profiles(), np.random.default_rng([seed, 1])
    common = {name: n for name, n in KIDNEY_CELLS.items() if name not in RARE_TYPES}
    types = peers.true_types(tc.datasets.synthetic_tissue(profiles, proportions=common, rng=seed))
    (y, x), discs = np.indices(types.shape), []
    for number, centre in enumerate(25 + 50 * np.argwhere(np.ones((10, 10))) + random.integers(-10, 11, (100, 2))):
        radius, name = RARE_RADII[number % len(RARE_RADII)], RARE_TYPES[number % len(RARE_TYPES)]
        inside = (y - centre[0]) ** 2 + (x - centre[1]) ** 2 <= radius**2
        types[inside] = profiles.columns.get_loc(name)
        discs.append((radius, profiles.columns.get_loc(name), np.nonzero(inside)))
    molecules = draw_molecules(types, profiles * CAPTURE, rng=random)
    return tissue_with_truth(molecules, types, pd.Categorical(profiles.columns, profiles.columns)), types, discs


def rare(args):
    """How many small cells of a rare type survive among larger ones. One is found if a quarter of it has its type."""
    from scipy.ndimage import label

    numbers, discs, false = kidney_profiles().columns.get_indexer(RARE_TYPES), [], []
    for seed in seeds(args.tissues):
        sdata, types, planted = planted_tissue(seed)
        for method, refine in (("Default", None), ("`refine=False`", False)):
            called = as_raster(labelled(sdata, multinomial(), refine=refine), types.shape)
            discs += [(method, radius, (called[inside] == number).mean()) for radius, number, inside in planted]
            false.append((method, sum(_false_regions(label(called == n)[0], types == n) for n in numbers)))
    discs = pd.DataFrame(discs, columns=["method", "radius", "share"])
    false = pd.DataFrame(false, columns=["method", "regions"]).groupby("method")["regions"].mean()
    print_table(
        {"Method": method}
        | {
            f"Radius {radius}": f"{100 * (shares >= 0.25).mean():.0f} ({100 * shares.mean():.0f})"
            for radius, shares in part.groupby("radius")["share"]
        }
        | {"False regions a tissue": f"{false[method]:.1f}"}
        for method, part in discs.groupby("method", sort=False)
    )


def _false_regions(regions, true):
    """Count the regions that touch no true spot and are at least a quarter of the smallest disc, 8 spots."""
    sizes, hits = (np.bincount(regions.ravel(), weights)[1:] for weights in (None, true.ravel()))
    return int(((sizes >= 8) & (hits == 0)).sum())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for function, tissues in {paper: 100, robustness: 20, rare: 5}.items():
        command = commands.add_parser(function.__name__, help=function.__doc__)
        command.set_defaults(run=function)
        command.add_argument("--tissues", type=int, default=tissues, help="the most tissues for one figure")
    command = commands.choices["paper"]
    command.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    command.add_argument("--rerun", nargs="+", choices=METHODS, default=[], help="forget these methods' results")
    command.add_argument("--cache", type=Path, default=Path.home() / ".cache/topocell/topact-accuracy")
    command.add_argument("--rctd-python", help="an interpreter that has rctd-py; without it RCTD is skipped")
    command.add_argument("--figure", type=Path, help="where to save the plot of accuracy against diffusion")
    args = parser.parse_args()
    logging.getLogger("topocell").setLevel(logging.ERROR)
    args.run(args)


if __name__ == "__main__":
    main()
