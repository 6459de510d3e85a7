"""A column of keys that spares a Python object for each row. Importing this does not load Numba."""

from collections.abc import Iterator, Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray


class CodedKeys(Sequence[str]):
    """The keys `names[codes[0]], names[codes[1]], ...`, as Arrow's dictionary arrays hold them.

    >>> keys = CodedKeys(["a", "b"], np.array([1, 0, 1]))
    >>> list(keys), list(keys[1:])
    (['b', 'a', 'b'], ['a', 'b'])
    """

    __slots__ = ("codes", "names")

    def __init__(self, names: Sequence[str], codes: NDArray[np.integer[Any]]) -> None:
        self.names = names
        """A name may appear twice, and need not be used by any row."""
        self.codes = codes

    def __len__(self) -> int:
        return len(self.codes)

    def __iter__(self) -> Iterator[str]:
        return map(self.names.__getitem__, self.codes.tolist())

    @overload
    def __getitem__(self, rows: int) -> str: ...
    @overload
    def __getitem__(self, rows: slice | NDArray[Any]) -> "CodedKeys": ...
    def __getitem__(self, rows: int | slice | NDArray[Any]) -> "str | CodedKeys":
        """One key, or the rows that a slice, a mask or an array of indices selects."""
        if isinstance(rows, slice | np.ndarray):
            return CodedKeys(self.names, self.codes[rows])
        return self.names[int(self.codes[rows])]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, CodedKeys | list) and list(self) == list(other)

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"CodedKeys({list(self)!r})"

    def used_codes(self) -> NDArray[np.int64]:
        """The codes that some row has, in the order of their first rows."""
        first_row = np.full(len(self.names), len(self))
        np.minimum.at(first_row, self.codes, np.arange(len(self)))
        return np.asarray(self.codes[np.sort(first_row[first_row < len(self)])], np.int64)
