"""How every kernel is compiled. This is the one place that uses numba's private names."""

from functools import partial
from typing import Any

from numba import njit
from numba.core import event
from numba.cpython.unsafe import numbers

from ._log import logger

# No fastmath: a sum must not depend on where in a tile, and so in which vector lane, it is computed.
_compile: Any = partial(njit, nogil=True, error_model="numpy")

# Called from Python. Its cache holds the code of all that it calls.
kernel: Any = partial(_compile, cache=True)
# Called only by compiled code, which saves compiling a way in from Python.
nested: Any = partial(_compile, no_cpython_wrapper=True, no_cfunc_wrapper=True)
# Likewise, and allocates nothing, so it need not count references: for a small function that would cost the most.
inner: Any = partial(nested, _nrt=False)

leading_zeros: Any = numbers.leading_zeros
trailing_zeros: Any = numbers.trailing_zeros


class _FirstCompilation(event.Listener):
    """Says why a first call is slow."""

    said = False

    def on_start(self, started: Any) -> None:
        if not self.said and started.data["dispatcher"].py_func.__module__.startswith("topocell."):
            self.said = True
            logger.info("Compiling for this machine, which takes some seconds. It is done once.")

    def on_end(self, _: Any) -> None:
        pass


event.register("numba:compile", _FirstCompilation())
