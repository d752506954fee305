"""How the kernels are compiled."""

from typing import Any

from numba import njit
from numba.cpython.unsafe import numbers

_COMMON: dict[str, Any] = {"nogil": True, "error_model": "numpy"}
_NO_ENTRY_POINT: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_NO_RUNTIME: dict[str, Any] = {"_nrt": False}

# Called from Python. Its cache holds the code of all that it calls.
kernel: Any = njit(cache=True, **_COMMON)
# Called only by compiled code, which saves compiling a way in from Python.
nested: Any = njit(**_COMMON, **_NO_ENTRY_POINT)
# Likewise, and allocates nothing, so it need not count references: for a small function that would cost the most.
inner: Any = njit(**_COMMON, **_NO_ENTRY_POINT, **_NO_RUNTIME)

leading_zeros: Any = numbers.leading_zeros
trailing_zeros: Any = numbers.trailing_zeros
