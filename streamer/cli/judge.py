"""The commands that look at a whole file with hindsight: `evaluate` and `reprocess`."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from pathlib import Path


def add_commands(add: Callable[..., ArgumentParser]) -> None:
    def command(action: Callable[..., None], summary: str) -> ArgumentParser:
        parser = add(action.__name__, help=summary, description=summary.capitalize() + ".")
        parser.set_defaults(action=action)
        parser.add_argument("config", type=Path, metavar="CONFIG", help="the TOML configuration")
        parser.add_argument("path", type=Path, metavar="FILE", help="the readings, in any order")
        parser.add_argument("--reference", type=Path, metavar="FILE", help="reference values to join")
        return parser

    option = command(evaluate, "score a calibration on references that it has not learned").add_argument

    option(
        "--train",
        type=_seconds,
        default="14d",
        metavar="TIME",
        help="how much of each key to learn (default: 14d)",
    )
    option(
        "--average",
        type=_seconds,
        default="1h",
        metavar="TIME",
        help="score means over this long (default: 1h)",
    )
    option(
        "--limit", type=_limit, metavar="VALUE", help="give the relative expanded uncertainty at this value"
    )
    option("--against", type=Path, action="append", default=[], metavar="CONFIG", help="rank with this too")
    option("--json", action="store_true", dest="as_json", help="print JSON instead of tables")
    option("--report", type=Path, metavar="HTML", help="write a report with plots")

    option = command(
        reprocess, "calibrate a file from the references on both sides of each reading"
    ).add_argument
    option("--average", type=_seconds, metavar="TIME", help="give means over periods this long, such as 1h")
    option("--output", type=Path, metavar="FILE", help=".jsonl, .csv or .parquet (default: standard output)")
    option("--state", type=Path, metavar="DB", help="leave each key's final calibration in this SQLite file")


def evaluate(
    config: Path,
    path: Path,
    reference: Path | None,
    train: float,
    average: float,
    limit: float | None,
    against: list[Path],
    as_json: bool,
    report: Path | None,
) -> None:
    from streamer.tools.evaluate import Protocol, evaluate

    _check_files([path, reference], [config, *against], [report])
    evaluate(
        [config, *against], path, reference, Protocol(train, average, limit), as_json=as_json, report=report
    )


def reprocess(
    config: Path,
    path: Path,
    reference: Path | None,
    average: float | None,
    output: Path | None,
    state: Path | None,
) -> None:
    from streamer.settings import load_settings
    from streamer.tools.reprocess import reprocess

    _check_files([path, reference], [config], [state, output])
    reprocess(load_settings(config), path, reference=reference, state=state, output=output, average=average)


def _check_files(data: list[Path | None], configs: list[Path], outputs: list[Path | None]) -> None:
    """Refuse now what would otherwise fail, or destroy an input, only at the end of a long run."""
    from streamer.errors import ConfigurationError

    if data == [Path("-"), Path("-")]:
        raise ConfigurationError("only one of the readings and the reference can come from standard input")
    taken = [each.resolve() for each in (*data, *configs) if each]
    for output in filter(None, outputs):
        if output.is_dir() or not output.parent.is_dir():
            raise ConfigurationError(f"cannot write to {output}: name a file in a folder that exists")
        if output.resolve() in taken and output != Path("-"):
            raise ConfigurationError(f"the output would replace {output}: name another file")
        taken.append(output.resolve())


def _seconds(text: str) -> float:
    from streamer.settings.section import parse_duration

    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise ArgumentTypeError(str(error)) from None
    if seconds <= 0:
        raise ArgumentTypeError("must be more than zero")
    return seconds


def _limit(text: str) -> float:
    try:
        if 0 < float(text) < float("inf"):
            return float(text)
    except ValueError:
        pass
    raise ArgumentTypeError("must be a number above zero")
