"""How the loops over text are compiled."""

from numba.extending import register_jitable

from streamer.model.compiled import Function, kernel

__all__ = ["helper", "kernel"]


def helper(function: Function) -> Function:
    """A small function that kernels call, and that allocates nothing.

    It is compiled without reference counts for its arrays, which would take as long as all its work.
    """
    return register_jitable(_nrt=False, forceinline=True, error_model="numpy")(function)
