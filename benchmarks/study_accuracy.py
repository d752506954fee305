"""How well structures and group differences are recovered.

python benchmarks/study_accuracy.py {cohort,null} [--repeats N] [--first-seed S]
"""

import argparse
import logging
from collections import defaultdict

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from topact_data import kidney_profiles, kidney_reference

import topocell as tc
from topocell.datasets._cohort import PATCH, draw_layout


def tally(true, called, radius):
    """True cells, calls, true cells near a call, calls near a true cell, and one-to-one matches."""
    near = cdist(true, called) <= radius
    return np.array([*near.shape, near.any(1).sum(), near.any(0).sum(), near[linear_sum_assignment(~near)].sum()])


def scores(tallies):
    true, calls, found, right, pairs = np.array(list(tallies.values())).T
    columns = {"true": true, "calls/true": calls / true, "recall": found / true, "precision": right / calls}
    return pd.DataFrame(columns | {"recall 1:1": pairs / true, "precision 1:1": pairs / calls}, list(tallies))


def cohort(seeds):
    classifier, glomeruli, outlines, rows = tc.tl.train_classifier(kidney_reference()), 0, 0, []
    for seed in seeds:
        sections = tc.datasets.synthetic_cohort(reference=kidney_profiles(), n_samples=5, rng=seed)
        for sdata in sections.values():
            tc.tl.topact(sdata, classifier)
            tc.tl.cells(sdata)
            tc.tl.patches(sdata, around="PODS", size=PATCH)
            tc.tl.patch_counts(sdata)
            tc.tl.ring_profile(sdata, cell_type="IMMUNE")
            found = sdata["patches_table"].obs.query("kind == 'structure'")[["x", "y"]]
            glomeruli += tally(sdata["true_glomeruli"].get_coordinates(), found, 20)
        tc.tl.structures(sections, of="PODS")
        for sdata in sections.values():
            centres = sdata["structures"].centroid.get_coordinates()
            outlines += tally(sdata["true_glomeruli"].get_coordinates(), centres, 20)
        rings = tc.get.structures(sections, cell_types="IMMUNE").groupby("condition", observed=True)["ring"].mean()
        result = tc.tl.compare_arrangement(
            sections, "condition", around="PODS", cell_types="IMMUNE", groups=["scattered", "ring"]
        )
        print(rings, result[["measure", "mean_group", "mean_reference", "q_value"]], sep="\n")
        table = tc.get.cohort_table(sections).query("kind == 'structure'")
        tests = tc.tl.compare_groups(table, ["IMMUNE", "ring_ratio"])
        rows.append(tests[["value", "group", "reference", "mean_group", "mean_reference", "p_value", "p_adjusted"]])
        landscapes = tc.tl.cohort_landscapes(sections, cell_type="IMMUNE", kind="structure")
        tc.tl.landscape_test(landscapes, "condition", groups=["ring", "scattered"], sample_key="sample")
        stored = landscapes.uns["mph_landscape"]
        heights = stored["clouds"].assign(height=stored["landscapes"][:, 0].max(axis=(1, 2)))
        print(f"Seed {seed}: landscapes of rings against scattered cells, p = {stored['test']['p_value']:.2g}")
        print(heights.groupby("condition", observed=True)["height"].agg(["mean", "min", "max"]).round(1))
    print(scores({"patches": glomeruli, "structures": outlines}).round(3), pd.concat(rows).to_string(), sep="\n")


def null(seeds):
    """Two groups of animals from one population, in which animals differ by about 40%."""
    rejected = defaultdict(list)
    for seed in seeds:
        random = np.random.default_rng(seed)
        for n_samples in (3, 6):
            parts = []
            for sample in range(2 * n_samples):
                layout = draw_layout("ring", 630, 0.5 * random.lognormal(0, 0.4), random, random)
                counts = (cdist(layout.glomeruli, layout.immune, "chebyshev") <= PATCH / 2).sum(axis=1)
                parts.append(pd.DataFrame({"sample": sample, "condition": sample % 2, "IMMUNE": counts}))
            for name, options in {"t": {}, "rank": {"test": "rank"}, "t on patches": {"sample_key": False}}.items():
                result = tc.tl.compare_groups(pd.concat(parts), "IMMUNE", **options)
                rejected[f"{n_samples} animals a group, {name}"].append(result["significant"].item())
    print(pd.DataFrame(rejected).mean().round(3))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cohort, null)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--repeats", type=int, default=1)
    parser.add_argument("--first-seed", type=int, default=1000)
    args = parser.parse_args()
    logging.getLogger("topocell").setLevel(logging.ERROR)
    pd.set_option("display.width", 160, "display.max_columns", None)
    parts[args.part](range(args.first_seed, args.first_seed + args.repeats))
