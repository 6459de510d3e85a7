"""Results as Markdown."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Row(NamedTuple):
    """A figure held against its target."""

    work: str
    measured: str
    target: str
    met: bool | None
    """None where a figure is only reported."""
    basis: str = ""
    """The timings that a ratio was made from."""

    def cells(self) -> list[str]:
        verdict = {True: "met", False: "**missed**", None: ""}[self.met]
        return [self.work, self.measured, self.target, verdict, self.basis]


TARGET_HEADER = ("work", "measured", "target", "", "from")


def at_least(work: str, value: float, target: float, form: str, basis: str = "") -> Row:
    """`form` spells the value, as "{:.1f} times Quix"."""
    return Row(work, form.format(value), f"≥ {_bare(form, target)}", value >= target, basis)


def at_most(work: str, value: float, target: float, form: str, basis: str = "") -> Row:
    return Row(work, form.format(value), f"≤ {_bare(form, target)}", value <= target, basis)


def _bare(form: str, target: float) -> str:
    return f"{target:.0%}" if "%}" in form else f"{target:,g}"


def per_second(rate: float) -> str:
    return f"{float(f'{rate:.3g}'):,.0f}/s"


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Each row is printed as soon as it is measured."""
    print(f"\n## {title}\n\n{_line(header)}\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(_line(row), flush=True)


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
