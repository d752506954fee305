"""Where each public file comes from, and the cache that holds it."""

from pathlib import Path

import pooch

CACHE_VARIABLE = "TOPOCELL_DATA"
HOST = "https://raw.githubusercontent.com"

_TOPACT = "katherine-benjamin/topact-paper/ad5ab648c6ae57a589dc6d9032dabb1dac56a77b"
_TUMOUR = "MultiparameterTDAHistology/SpatialPatterningOfImmuneCells/b86114a135b3e45dac37edf7219b0ebad9517163"
_PCISEQ = "acycliq/pciSeq/59f5379268bcba54b49f9d7e00eea73970f981a3"
_SPATEO = "aristoteleo/spateo-release/55133dd40b26fa06d264498d1df406ade8578c92"
_FLOWSOM = "saeyslab/FlowSOM_Python/7c10d689116b908cefa32d6bb3e86047e420d0ef"

# Name in the cache: (repository/commit/path, SHA-256).
FILES = {
    "kidney-profiles/PT-average.txt": (
        f"{_TOPACT}/Figure%202/averages/PT-average.txt",
        "46acac62af306415b89df94f97faaad1ab8a691cdc462f578ff3c10b5a754bbf",
    ),
    "kidney-profiles/TAL-average.txt": (
        f"{_TOPACT}/Figure%202/averages/TAL-average.txt",
        "d20130b61b92705b7a07a9ec63ebe95aada228f2222f6d832996a1a63da08b72",
    ),
    "kidney-profiles/DCT-average.txt": (
        f"{_TOPACT}/Figure%202/averages/DCT-average.txt",
        "5790130c9c932b3c1b6dea1fb0b7bd245b369259eeab140731982d38ecf79793",
    ),
    "kidney-profiles/ENDO-average.txt": (
        f"{_TOPACT}/Figure%202/averages/ENDO-average.txt",
        "3dc84b06afe1809adfa88e131052a1998691c2d585586bf0821527911ff63416",
    ),
    "kidney-profiles/VSM-average.txt": (
        f"{_TOPACT}/Figure%202/averages/VSM-average.txt",
        "daef71da0a9d9391f898b56c0d71799ff0642d8b4b4dc7a4c952f31bc4a2b241",
    ),
    "kidney-profiles/CCD-average.txt": (
        f"{_TOPACT}/Figure%202/averages/CCD-average.txt",
        "3812c456e553403d6ed9021910f5ef820e1108bd94c50254795ccbca516d6ee3",
    ),
    "kidney-profiles/IMMUNE-average.txt": (
        f"{_TOPACT}/Figure%202/averages/IMMUNE-average.txt",
        "94ef9bd42ba32cfc395c15bb4bc08cb38c6318cf62a049515e19fb03798f5a0c",
    ),
    "kidney-profiles/PODS-average.txt": (
        f"{_TOPACT}/Figure%202/averages/PODS-average.txt",
        "7916a47e81dd5dfab880e27770c228539bdcc74ede71b9b90cb002f771a15243",
    ),
    "kidney-profiles/UROTHELIUM-average.txt": (
        f"{_TOPACT}/Figure%202/averages/UROTHELIUM-average.txt",
        "20bbb9d5b5b841858aeaf9edcdfb6dd5e685916ee77dc19ad3a7a92edca3abbe",
    ),
    "kidney-profiles/genes.txt": (
        f"{_TOPACT}/Figure%202/genes.txt",
        "edb51396e589f43019d7459435df258d7733352c4664411f96c47e8d6c08652f",
    ),
    "tumour-immune/ExampleSmallSamples.zip": (
        f"{_TUMOUR}/ExampleSmallSamples.zip",
        "c57597ae48b65a94f70f990696d6188b966b43fb000e25410a24067bfbd7bedb",
    ),
    "tumour-immune/LargeHypoxicRegion.csv": (
        f"{_TUMOUR}/LargeHypoxicRegion.csv",
        "2faefa97522c5f06ef3315ae0d2c85af5e096cf34e967e35098d7da0dd6d8d8d",
    ),
    "iss-hippocampus/spots.csv": (
        f"{_PCISEQ}/pciSeq/data/mouse/ca1/iss/spots.csv",
        "bdc2b11d9cf3ead8bf1a941564267d263b7dfcaa5eddc39cae28dd3cb67b7da5",
    ),
    "iss-hippocampus/class_mean_counts.csv": (
        f"{_PCISEQ}/tests/data/test_scRNAseq.csv",
        "d691c66a14d3198f4f572ce6735e42faaff8d510c43d961ed392c5178aa0dbc0",
    ),
    "stereoseq-brain/SS200000135TL_D1_bin1_small.gem.gz": (
        f"{_SPATEO}/tests/fixtures/bgi/SS200000135TL_D1_bin1_small.gem.gz",
        "621c0caf5d9e41e6f1b6f4e53ba42c59772a40a4acaa66a619c3a2824a276116",
    ),
    "flow-mouse/not_preprocessed.fcs": (
        f"{_FLOWSOM}/tests/data/not_preprocessed.fcs",
        "ccf75633447c7acec4e30174b82e79ec9ba5164981f05186328b62da4bc3896c",
    ),
    "flow-mouse/gating_result.csv": (
        f"{_FLOWSOM}/tests/data/gating_result.csv",
        "906171895ee6577e8d95e540649c23e23f1b1ff92de57ac7a6fb28e8d2346f89",
    ),
}


def fetch(name: str) -> Path:
    """Return the path of a file in the cache, downloading it first if it is not there."""
    source, checksum = FILES[name]
    url = f"{HOST}/{source}"
    cache = pooch.create(
        pooch.os_cache("topocell"),
        base_url="",
        env=CACHE_VARIABLE,
        registry={name: f"sha256:{checksum}"},
        urls={name: url},
        allow_updates=False,  # a file that differs may be the user's own
    )
    path = cache.abspath / name
    cached = path.exists()
    try:
        return Path(cache.fetch(name))
    except ValueError as error:
        if cached:
            raise ValueError(f"{path} differs from the published file. Remove it to download it again.") from error
        raise ValueError(f"The download from {url} has the wrong checksum, and was not kept.") from error
    except OSError as error:
        if cached:
            raise
        raise OSError(
            f"Could not download {url} to {path}: {error}. Copy the file there yourself, or set {CACHE_VARIABLE} "
            "to a folder that holds it or can be written to."
        ) from error
