"""How the kernels are compiled and cached."""

import hashlib
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast
from weakref import WeakSet

import numba
from llvmlite import ir
from numba.core import cgutils, event
from numba.extending import intrinsic

from streamer.model.kernel_cache import use_read_only_cache

logger = logging.getLogger(__name__)
use_read_only_cache()

Function = TypeVar("Function", bound=Callable[..., Any])
Cells = Any
"""The address of some float64s, indexed as an array is. See `at`."""

_KERNEL_MODULES = (
    "basis", "cholesky", "clock", "compiled", "kernel", "layout", "results", "student", "textbook",
)  # fmt: skip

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
    folder = Path(__file__).parent
    sources = [*(folder / f"{name}.py" for name in _KERNEL_MODULES), *sorted(folder.glob("adaptive/*.py"))]
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()


class _Progress(event.Listener):
    """Says why nothing seems to happen while a kernel that is not in the cache is compiled."""

    def on_start(self, started: event.Event) -> None:
        if started.data["dispatcher"] in _KERNELS:
            module = started.data["dispatcher"].py_func.__module__
            logger.info("compiling %s; this is done once, and can take some seconds", module)

    def on_end(self, ended: event.Event) -> None: ...


_KERNELS: WeakSet[Any] = WeakSet()
event.register("numba:compile", _Progress())  # type: ignore[no-untyped-call]


def kernel(function: Function, *, nogil: bool = False) -> Function:
    """Compile a function that Python calls, and keep the result beside the code or in the user's cache.

    `nogil` suits only a long call: a short one would then wait to get the interpreter back.
    """
    try:
        compiled = _jit(function, nogil=nogil, cache=True)
    except RuntimeError:
        logger.warning("no folder is writable, so the model is compiled at every start; set NUMBA_CACHE_DIR")
        compiled = _jit(function, nogil=nogil)
    _KERNELS.add(compiled)
    return cast(Function, compiled)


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


def _prefetch(_context: Any, cells: Any) -> Any:
    """Start bringing the cache line at an address in from memory."""

    def hint(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        address, whole = builder.bitcast(arguments[0], cgutils.voidptr_t), cgutils.int32_t
        kind = ir.FunctionType(ir.VoidType(), [address.type, whole, whole, whole])
        function = builder.module.declare_intrinsic("llvm.prefetch", [address.type], kind)
        builder.call(function, [address, whole(0), whole(3), whole(1)])

    return numba.void(cells), hint


prefetch = cast(Callable[[Cells], None], intrinsic(_prefetch))


def viewer(members: Any) -> Callable[[Cells, Any], Any]:
    """A compiled function `(cells, offsets)` that gives a named tuple of addresses within those cells.

    A member that is annotated with a NumPy record is such a record, and any other is `Cells`.
    """
    groups = [annotation.__metadata__[0] for annotation in members.__annotations__.values()]
    pointer = numba.types.CPointer(numba.float64)  # type: ignore[no-untyped-call]
    kinds = [pointer if isinstance(group, str) else numba.from_dtype(group.dtype) for group in groups]
    view = numba.types.NamedTuple(kinds, members)  # type: ignore[no-untyped-call]

    def addresses(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start, offsets = arguments[0], context.make_array(signature.args[1])(context, builder, arguments[1])
        found = []
        for member, kind in enumerate(kinds):
            offset = builder.load(builder.gep(offsets.data, [context.get_constant(numba.int64, member)]))
            found.append(builder.bitcast(builder.gep(start, [offset]), context.get_value_type(kind)))
        return context.make_tuple(builder, view, found)

    def typed(_context: Any, cells: Any, offsets: Any) -> Any:
        return view(cells, offsets), addresses

    return cast(Callable[[Cells, Any], Any], intrinsic(typed))


@helper
def dot(left: Cells, right: Cells, size: int) -> float:
    total = 0.0
    for index in range(size):
        total += left[index] * right[index]
    return total


@helper
def copy(source: Cells, target: Cells, size: int) -> None:
    for index in range(size):
        target[index] = source[index]


@helper
def clear(cells: Cells, size: int) -> None:
    for index in range(size):
        cells[index] = 0.0


@helper
def clip(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value
