"""TopS, X-shift, Mapper and the search for rare populations, on arrays of events × markers."""
