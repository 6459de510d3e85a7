"""How the kernels are compiled and cached."""

import hashlib
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.extending import intrinsic

logger = logging.getLogger(__name__)

Function = TypeVar("Function", bound=Callable[..., Any])
Cells = Any
"""The address of some float64s, indexed as an array is. See `at`."""

# Division by zero gives inf or NaN as in NumPy. No fast-math: it would let rounding differ between machines.
_jit: Any = partial(numba.njit, error_model="numpy", no_cfunc_wrapper=True)


def helper(function: Function) -> Function:
    """Compile a function that only other compiled functions call. LLVM copies it into each of them."""
    return cast(Function, _jit(function, no_cpython_wrapper=True, forceinline=True))


def subroutine(function: Function) -> Function:
    """A helper that is large and either shared or rarely run: copies would only slow the compiler."""
    return cast(Function, _jit(function, no_cpython_wrapper=True))


def inlined(function: Function) -> Function:
    """A helper with one caller, that mostly calls others.

    Numba optimises each helper together with all that lies beneath it, so every such layer would
    compile those again.
    """
    return cast(Function, _jit(function, inline="always"))


def source_digest() -> str:
    """Name this version of the model's code.

    Numba's cache watches only the file of the function that it holds, but also keys on that function's
    closure. A kernel that closes over this digest is compiled again when any of its helpers changes.
    """
    sources = sorted(Path(__file__).parent.rglob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


def kernel(function: Function, *, nogil: bool = False) -> Function:
    """Compile a function that Python calls, and keep the result beside the code or in the user's cache.

    `nogil` suits only a long call: a short one would then wait to get the interpreter back.
    """
    try:
        return cast(Function, _jit(function, nogil=nogil, cache=True))
    except RuntimeError:
        logger.warning("no folder is writable, so the model is compiled at every start; set NUMBA_CACHE_DIR")
        return cast(Function, _jit(function, nogil=nogil))


def _at(_context: Any, cells: Any, offset: Any) -> Any:
    """The cells of a contiguous array, or of other cells, from an offset on.

    A slice would do the same, at the price of a reference count and a test for a negative index on every
    use: several times the cost of the arithmetic, both to compile and to run.
    """

    def address(context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        start, distance = arguments
        if isinstance(cells, numba.types.Array):
            start = context.make_array(cells)(context, builder, start).data
        return builder.gep(start, [distance])

    pointer = numba.types.CPointer(numba.float64)  # type: ignore[no-untyped-call]
    return pointer(cells, numba.int64), address


at = cast(Callable[[Cells, int], Cells], intrinsic(_at))
