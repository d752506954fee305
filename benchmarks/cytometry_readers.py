"""Compare reading and compensation with FlowKit, readfcs and pytometry, which need an environment with pandas 2."""

import os
import warnings
from pathlib import Path

import flowio
import flowkit
import pytometry
import readfcs

import topocell as tc

LENIENT = {"ignore_offset_error": True, "ignore_offset_discrepancy": True}


def difference(ours, theirs):
    """The largest difference, as a share of its channel's largest value."""
    return f"{(abs(ours - theirs).max(axis=0) / abs(theirs).max(axis=0).clip(1e-9)).max():.1e}"


def against_flowkit(file, adata):
    sample = flowkit.Sample(file, **LENIENT)
    columns = [sample.pnn_labels.index(channel) for channel in adata.var["channel"]]
    yield "read", difference(adata.X, sample.get_events("raw")[:, columns])
    if spillover := sample.metadata.get("spillover") or sample.metadata.get("spill"):
        sample.apply_compensation(spillover)
        ours = tc.pp.compensate(adata, force=True, copy=True)
        yield "compensated", difference(ours.X, sample.get_events("comp")[:, columns])


def from_other_readers(file, adata):
    expected = tc.pp.arcsinh(tc.pp.compensate(adata, copy=True), copy=True)
    for name, theirs in (("readfcs", readfcs.read(file)), ("pytometry", pytometry.io.read_fcs(file))):
        tc.pp.compensate(theirs)
        tc.pp.arcsinh(theirs)
        tc.tl.rare_populations(theirs)
        yield name, difference(theirs.X[:, theirs.var["channel"].isin(adata.var["channel"])], expected.X)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder = Path(os.environ["TOPOCELL_DATA"])
    for file in sorted([*folder.glob("fcs-files/*"), *folder.glob("flow-mouse/*.fcs")]):
        adata = tc.io.read_cytometry(file)
        try:
            print(file.name, adata.shape, dict(against_flowkit(file, adata)))
        except (ValueError, flowkit.exceptions.FlowKitException, flowio.exceptions.FlowIOException) as error:
            print(file.name, adata.shape, f"FlowKit fails: {error}")
    file = folder / "flow-mouse/not_preprocessed.fcs"
    print(file.name, dict(from_other_readers(file, tc.io.read_cytometry(file))))
