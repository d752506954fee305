"""All that knows AnnData, SpatialData and files: records, frames, inputs and each stored format."""
