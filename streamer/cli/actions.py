"""What each command does. Each imports only what it needs, to start quickly."""

import io
import logging
import sys
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import msgspec

from streamer.errors import ConfigurationError
from streamer.settings import Settings
from streamer.settings.section import parse_duration

if TYPE_CHECKING:
    from streamer.backends.store import StateStore
    from streamer.formats.outgoing import Messages

log = logging.getLogger(__name__)


def demo(seconds: float | None, port: int | None) -> None:
    from streamer.tools.demo import demo

    demo(seconds, port)


def run(settings: Settings, drain: bool) -> None:
    if settings.mqtt:
        from streamer.backends.mqtt.commands import run
    else:
        from streamer.backends.kafka.worker import run

    run(settings, drain)


def replay(settings: Settings, path: Path, **files: Path | None) -> None:
    from streamer.tools.replay import replay

    replay(settings, path, **files)


def send(settings: Settings, path: Path, reference: bool) -> None:
    from streamer.formats.files import file_messages
    from streamer.formats.layout import Layout

    layout = Layout.of_references(settings) if reference else Layout.of_readings(settings)
    _publish(settings, file_messages(path, layout), references=reference)


def simulate(settings: Settings, sensors: int, rate: float, seconds: float | None, seed: int) -> None:
    from streamer.formats.files import reading_messages
    from streamer.formats.layout import Layout
    from streamer.tools.simulate import simulate

    layout = Layout.of_readings(settings)
    batches = (
        reading_messages(readings, layout) for readings in simulate(settings, sensors, rate, seconds, seed)
    )
    # Without --seconds, Ctrl-C is how it ends.
    with suppress(KeyboardInterrupt):
        _publish(settings, batches, references=False)


def check(settings: Settings) -> None:
    if settings.mqtt:
        from streamer.backends.mqtt.commands import check
    else:
        from streamer.backends.kafka.check import check

    check(settings)


def state_list(settings: Settings, state: Path | None, target: str | None) -> None:
    from streamer.tools.state.inspect import list_keys

    with _open_store(settings, state) as store:
        _print_lines(list_keys(settings, store, target))


def state_show(
    settings: Settings, state: Path | None, target: str | None, keys: list[str], fleet: bool
) -> None:
    from streamer.tools.state.inspect import show, show_fleet

    if len(keys) + fleet != 1:
        raise ConfigurationError("name one key, or give --fleet")
    with _open_store(settings, state) as store:
        shown = show_fleet(settings, store, target) if fleet else show(settings, store, keys[0], target)
    text = msgspec.json.encode(shown)
    sys.stdout.buffer.write((msgspec.json.format(text) if sys.stdout.isatty() else text) + b"\n")


def state_history(settings: Settings, state: Path | None, target: str | None, key: str) -> None:
    from streamer.tools.state.inspect import history

    with _open_store(settings, state) as store:
        _print_lines(history(settings, store, key, target))


def state_set(
    settings: Settings, state: Path | None, target: str | None, path: Path, partitioner: str | None
) -> None:
    from streamer.tools.state.change import set_curves

    with _open_store(settings, state, writes=True, creates=True) as store:
        set_curves(settings, store, path, target, partitioner)


def state_freeze(
    settings: Settings, state: Path | None, target: str | None, keys: list[str], every_key: bool
) -> None:
    from streamer.tools.state.change import freeze

    chosen = _chosen(keys, every_key)
    with _open_store(settings, state, writes=True) as store:
        log.info("froze %d keys", freeze(settings, store, chosen, target))


def state_thaw(
    settings: Settings, state: Path | None, target: str | None, keys: list[str], every_key: bool
) -> None:
    from streamer.tools.state.change import thaw

    chosen = _chosen(keys, every_key)
    with _open_store(settings, state, writes=True) as store:
        log.info("thawed %d keys", thaw(settings, store, chosen, target))


def state_rollback(
    settings: Settings,
    state: Path | None,
    target: str | None,
    keys: list[str],
    every_key: bool,
    to: str | None,
    to_id: int | None,
) -> None:
    from streamer.tools.state.change import rollback

    chosen = _chosen(keys, every_key)
    if to is None and (every_key or len(keys) > 1 or (settings.targets and not target)):
        raise ConfigurationError("each key and target numbers its own records, so --to-id takes only one")
    until = None if to is None else _instant(to, settings)
    with _open_store(settings, state, writes=True) as store:
        rollback(settings, store, chosen, target, until=until, record_id=to_id)


def state_reset(settings: Settings, state: Path | None, target: str | None, keys: list[str]) -> None:
    from streamer.tools.state.change import reset

    with _open_store(settings, state, writes=True) as store:
        reset(settings, store, keys, target)
    log.info("forgot %d keys; each starts afresh at its next reading", len(set(keys)))


def state_expire(settings: Settings, state: Path | None, idle: str, dry_run: bool) -> None:
    from streamer.tools.state.change import expire, idle_keys

    try:
        before = (time.time() - parse_duration(idle)) * 1000
    except ValueError as error:
        raise ConfigurationError(f"--idle: {error}") from None
    with _open_store(settings, state, writes=not dry_run) as store:
        if dry_run:
            _print_lines(lines := list(idle_keys(settings, store, before)))
            log.info("would forget %d keys", len({line["key"] for line in lines}))
        else:
            log.info("forgot %d keys", expire(settings, store, before))


def state_export(
    settings: Settings,
    state: Path | None,
    target: str | None,
    path: Path | None,
    form: str | None,
    only: list[str] | None,
) -> None:
    from streamer.tools.state.backup import export
    from streamer.tools.state.inspect import write_coefficients

    if path and (database := _database(settings, state)) and path.resolve() == database.resolve():
        raise ConfigurationError(f"the export would replace {database}, the state itself: name another file")
    with _open_store(settings, state) as store, _output(path) as output:
        if form == "csv" or (form is None and path and path.suffix.lower() == ".csv"):
            text = io.TextIOWrapper(output, encoding="utf-8", newline="")
            try:
                count = write_coefficients(settings, store, text, only, target)
            finally:
                text.detach()
        else:
            count = export(settings, store, output, only, target)
    log.info("exported %d keys", count)


def state_import(
    settings: Settings,
    state: Path | None,
    target: str | None,
    path: Path,
    only: list[str] | None,
    new_key: str | None,
    same_device: bool,
    overwrite: bool,
    renamed_features: bool,
    partitioner: str | None,
) -> None:
    from streamer.tools.state.backup import read_backup
    from streamer.tools.state.importing import Importer

    if new_key is not None and len(only or ()) != 1:
        raise ConfigurationError("--as needs one --key, to say whose calibration to take")
    if same_device and new_key is None:
        raise ConfigurationError("--same-device needs --as, to give the device's new key")
    backup = read_backup(settings, path, target=target, renamed_features=renamed_features)
    with _open_store(backup.settings, state, writes=True, creates=True) as store:
        importer = Importer(backup, store, partitioner=partitioner, overwrite=overwrite)
        if only is None:
            log.info("imported %d keys", importer.whole())
        elif new_key is None:
            importer.keys(only)
            log.info("imported %d keys", len(set(only)))
        elif same_device:
            importer.same_device(only[0], new_key)
            log.info("%r carries on from %r", new_key, only[0])
        else:
            importer.copy(only[0], new_key)
            log.info("%r borrows the curve of %r, until its own references confirm it", new_key, only[0])


def state_repartition(settings: Settings, partitioner: str | None) -> None:
    from streamer.backends.kafka.repartition import repartition

    if settings.mqtt:
        raise ConfigurationError("only Kafka has partitions, and this configuration has [mqtt]")
    repartition(settings, partitioner)


def _publish(settings: Settings, batches: Iterable["Messages"], *, references: bool) -> None:
    if settings.mqtt:
        from streamer.backends.mqtt.commands import send as send_to_mqtt

        send_to_mqtt(settings, batches, references=references)
    else:
        from streamer.backends.kafka.send import send

        reference = settings.reference if references else None
        send(settings, batches, reference.topic if reference else settings.kafka.input_topics[0])


def _chosen(keys: list[str], every_key: bool) -> list[str] | None:
    """None is every key."""
    if bool(keys) == every_key:
        raise ConfigurationError("name the keys, or give --all")
    return keys or None


def _instant(text: str, settings: Settings) -> float:
    """In epoch milliseconds. A time without an offset is read as the input's times are."""
    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        raise ConfigurationError(f"--to: write a time such as 2025-03-01T12:00:00Z, not {text!r}") from None
    return round(moment.replace(tzinfo=moment.tzinfo or settings.input.zone).timestamp() * 1000, 3)


def _database(settings: Settings, state: Path | None) -> Path | None:
    return state or (Path(settings.mqtt.state) if settings.mqtt else None)


def _open_store(
    settings: Settings, state: Path | None, *, writes: bool = False, creates: bool = False
) -> AbstractContextManager["StateStore"]:
    if database := _database(settings, state):
        from streamer.backends.sqlite import SqliteStore

        return SqliteStore(database, "tool" if writes else "reader", creates=creates)
    from streamer.backends.kafka.store import KafkaStore

    return KafkaStore(settings, creates=creates)


def _print_lines(lines: Iterable[dict[str, Any]]) -> None:
    encode = msgspec.json.Encoder().encode
    sys.stdout.buffer.writelines(encode(line) + b"\n" for line in lines)


@contextmanager
def _output(path: Path | None) -> Iterator[BinaryIO]:
    """A file is replaced only by a whole new one, so a failed export leaves the last backup."""
    if path is None or path == Path("-"):
        yield sys.stdout.buffer
    elif path.exists() and not path.is_file():
        with path.open("wb") as file:
            yield file
    else:
        draft = path.with_name(path.name + ".partial")
        try:
            with draft.open("wb") as file:
                yield file
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
