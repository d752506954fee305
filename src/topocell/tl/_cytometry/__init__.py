"""TopS, clustering and marker selection on an AnnData of events × markers."""
