"""The commands and their options. Each names its function in `actions`."""

import os
from argparse import SUPPRESS, Action, ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from functools import partial
from pathlib import Path

from streamer.cli import judge

_Add = Callable[..., ArgumentParser]
_LOG_FORMATS = ("text", "json")


def parse(argv: list[str] | None) -> Namespace:
    parser = _build_parser()
    arguments, rest = parser.parse_known_args(argv)
    # In Python 3.11, argparse overlooks an optional positional that follows an option.
    if arguments.action == "state_export" and not arguments.path and rest and not rest[0].startswith("--"):
        arguments.path = Path(rest.pop(0))
    while "keys" in arguments and rest and not rest[0].startswith("-"):
        arguments.keys.append(rest.pop(0))
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if "log_format" not in arguments:
        arguments.log_format = os.environ.get("STREAMER_LOG_FORMAT") or "text"
    if arguments.log_format not in _LOG_FORMATS:
        parser.error("STREAMER_LOG_FORMAT must be text or json")
    return arguments


def _build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        parents=[_common_options()], prog="streamer", description="Real-time Bayesian sensor calibration."
    )
    parser.add_argument(
        "--version", action=_PrintVersion, nargs=0, default=SUPPRESS, help="print the version"
    )
    add = _subcommands(parser, "COMMAND")

    demo = _command(add, "demo", "watch a simulated fleet being calibrated, with no broker", config=False)
    demo.add_argument("--seconds", type=_positive(float), metavar="N", help="stop after this long")
    demo.add_argument("--port", type=_port, help="of the page and /metrics (default: 9464)")

    run = _command(add, "run", "run a worker, on Kafka or on MQTT")
    run.add_argument("--drain", action="store_true", help="exit once all that is in the input now is done")

    replay = _command(add, "replay", "calibrate a file, printing predictions as JSON lines")
    _input_file(replay)
    replay.add_argument(
        "--output", type=Path, metavar="FILE", help="write to a .jsonl, .csv or .parquet file"
    )
    replay.add_argument("--state", type=Path, metavar="DB", help="keep checkpoints in this SQLite file")
    replay.add_argument("--reference", type=Path, metavar="FILE", help="reference values to join")
    replay.add_argument("--report", type=Path, metavar="HTML", help="write a report with plots")

    judge.add_commands(add)

    send = _command(add, "send", "publish a file to the input topic")
    _input_file(send)
    send.add_argument("--reference", action="store_true", help="FILE holds values for the reference topic")

    simulate = _command(add, "simulate", "publish a simulated fleet to the input topic")
    simulate.add_argument("--sensors", type=_positive(int), default=20, metavar="N", help="(default: 20)")
    simulate.add_argument(
        "--rate",
        type=_positive(float),
        default=100,
        metavar="N",
        help="readings a second in all (default: 100)",
    )
    simulate.add_argument("--seconds", type=_positive(float), metavar="N", help="stop after this long")
    simulate.add_argument("--seed", type=int, default=0)

    _command(add, "check", "validate the configuration, the connection and the topics")
    state = add("state", help="read, back up and mend posteriors")
    _state_commands(_subcommands(state, "TOOL"))
    return parser


def _state_commands(add: _Add) -> None:
    def tool(name: str, summary: str, *, target: bool = True) -> ArgumentParser:
        parser = _command(add, name, summary, prefix="state_")
        parser.add_argument(
            "--state", type=Path, metavar="DB", help="use this SQLite file (default: mqtt.state, or Kafka)"
        )
        if target:
            parser.add_argument("--target", metavar="NAME", help="only this one of [targets]")
        return parser

    tool("list", "print a JSON line for each key")
    show = tool("show", "print one key's posterior as JSON, or the fleet's curve")
    show.add_argument("keys", nargs="*", metavar="KEY")
    show.add_argument("--fleet", action="store_true", help="the curve and spread that model.pool has learned")
    tool("history", "print a key's calibration records, oldest first").add_argument("key", metavar="KEY")

    load = tool("set", "load coefficients, such as a factory's, from CSV")
    load.add_argument("path", type=Path, metavar="FILE", help="with a column for the key and for each term")
    _partitioner(load)
    _some_keys(tool("freeze", "stop keys from learning"))
    _some_keys(tool("thaw", "let frozen keys learn again"))
    rollback = tool("rollback", "take keys back to an earlier calibration record")
    _some_keys(rollback)
    record = rollback.add_mutually_exclusive_group(required=True)
    record.add_argument("--to", metavar="TIME", help="the last record at or before this time (ISO 8601)")
    record.add_argument("--to-id", type=_positive(int), metavar="N", help="the record with this id")

    tool("reset", "forget all that keys have learned").add_argument("keys", nargs="+", metavar="KEY")
    expire = tool("expire", "forget keys that have long been silent", target=False)
    expire.add_argument(
        "--idle", required=True, metavar="DURATION", help="such as 90d, counted back from now"
    )
    expire.add_argument("--dry-run", action="store_true", help="list those keys, and change nothing")

    export = tool("export", "write a lossless backup, or coefficients as CSV")
    export.add_argument("path", type=Path, nargs="?", metavar="FILE", help="(default: standard output)")
    export.add_argument(
        "--format", choices=["backup", "csv"], dest="form", help="(default: csv for FILE.csv)"
    )
    _key_option(export)
    restore = tool("import", "load a backup; unless --key chooses keys, workers must be stopped")
    restore.add_argument("path", type=Path, metavar="FILE")
    _key_option(restore)
    restore.add_argument("--as", dest="new_key", metavar="KEY", help="this key borrows the curve of --key")
    restore.add_argument("--same-device", action="store_true", help="--as only gives the device a new name")
    restore.add_argument("--overwrite", action="store_true", help="replace the state of keys that have some")
    restore.add_argument("--renamed-features", action="store_true", help="same quantities, under other names")
    _partitioner(restore)

    move = _command(add, "repartition", "move posteriors after input partitions were added", prefix="state_")
    _partitioner(move, "none")


def _some_keys(parser: ArgumentParser) -> None:
    parser.add_argument("keys", nargs="*", metavar="KEY")
    parser.add_argument("--all", action="store_true", dest="every_key", help="every key")


def _key_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--key", action="append", dest="only", metavar="KEY", help="only this key; may be repeated"
    )


def _subcommands(parser: ArgumentParser, metavar: str) -> _Add:
    return partial(
        parser.add_subparsers(metavar=metavar, required=True).add_parser, parents=[_common_options()]
    )


def _common_options() -> ArgumentParser:
    """Options that may stand before a command or after it."""
    common = ArgumentParser(add_help=False)
    common.add_argument(
        "--log-format", choices=_LOG_FORMATS, default=SUPPRESS, help="(default: STREAMER_LOG_FORMAT, or text)"
    )
    return common


class _PrintVersion(Action):
    """Finding the version takes as long as the rest of --help, so it is done only when asked for."""

    def __call__(self, parser: ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print("streamer", version("streamer"))
        parser.exit()


def _command(add: _Add, name: str, summary: str, *, config: bool = True, prefix: str = "") -> ArgumentParser:
    parser = add(name, help=summary, description=summary[0].upper() + summary[1:] + ".")
    parser.set_defaults(action=prefix + name)
    if config:
        parser.add_argument("config", type=Path, metavar="CONFIG", help="the TOML configuration")
    return parser


def _input_file(parser: ArgumentParser) -> None:
    parser.add_argument(
        "path", type=Path, metavar="FILE", help="CSV, JSON lines or Parquet; - for standard input"
    )


def _partitioner(parser: ArgumentParser, *more: str) -> None:
    parser.add_argument(
        "--partitioner",
        choices=["crc32", "murmur2", *more],
        help="your producers': crc32 (librdkafka) or murmur2 (Java, kafka-python)",
    )


def _port(text: str) -> int:
    if not (text.isdecimal() and int(text) < 65536):
        raise ArgumentTypeError("must be from 0 to 65535")
    return int(text)


def _positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := kind(text)) < float("inf"):
            raise ArgumentTypeError("must be more than zero")
        return value

    return number
