"""How this package's kernels are compiled."""

from numba import njit

# No fastmath: a sum must not depend on where in a tile, and so in which vector lane, it is computed.
kernel = njit(cache=True, nogil=True, error_model="numpy")
