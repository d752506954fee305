"""TopACT on AnnData and SpatialData."""
