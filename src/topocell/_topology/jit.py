"""How the kernels are compiled."""

from numba import njit

kernel = njit(cache=True, nogil=True, error_model="numpy")
# For functions that only kernels call and that allocate nothing. Without numba's runtime they do not count
# references to their arguments, which would cost more than the work of the small ones.
inner = njit(nogil=True, error_model="numpy", _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
