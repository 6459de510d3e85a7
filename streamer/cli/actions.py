"""What each command does. Each imports only what it needs, to start quickly."""

import io
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

import msgspec

from streamer.errors import ConfigurationError
from streamer.settings import Settings
from streamer.settings.section import parse_duration

if TYPE_CHECKING:
    from streamer.backends.store import Store

log = logging.getLogger(__name__)


def demo(seconds: float | None, port: int | None) -> None:
    from streamer.tools.demo import demo

    demo(seconds, port)


def run(settings: Settings, drain: bool) -> None:
    from streamer.backends.kafka.worker import run

    run(settings, drain)


def replay(
    settings: Settings, path: Path, state: Path | None, reference: Path | None, report: Path | None
) -> None:
    from streamer.tools.replay import replay

    replay(settings, path, state=state, reference=reference, report=report)


def send(settings: Settings, path: Path, reference: bool) -> None:
    from streamer.backends.kafka.send import send
    from streamer.formats.files import file_messages
    from streamer.formats.layout import Layout

    layout = Layout.of_references(settings) if reference else Layout.of_readings(settings)
    topic = settings.reference.topic if reference and settings.reference else settings.kafka.input_topic
    send(settings, file_messages(path, layout), topic)


def simulate(settings: Settings, sensors: int, rate: float, seconds: float | None, seed: int) -> None:
    from streamer.backends.kafka.send import send
    from streamer.formats.files import reading_messages
    from streamer.formats.layout import Layout
    from streamer.tools.simulate import simulate

    layout = Layout.of_readings(settings)
    batches = (
        reading_messages(readings, layout) for readings in simulate(settings, sensors, rate, seconds, seed)
    )
    # Without --seconds, Ctrl-C is how it ends.
    with suppress(KeyboardInterrupt):
        send(settings, batches, settings.kafka.input_topic)


def check(settings: Settings) -> None:
    from streamer.backends.kafka.check import check

    check(settings)


def state_list(settings: Settings, state: Path | None) -> None:
    from streamer.tools.state.inspect import list_keys

    with _open_store(settings, state) as store:
        for lines in list_keys(settings, store):
            sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(lines))


def state_show(settings: Settings, state: Path | None, key: str) -> None:
    from streamer.tools.state.inspect import show

    with _open_store(settings, state) as store:
        posterior = msgspec.json.encode(show(settings, store, key))
    sys.stdout.buffer.write((msgspec.json.format(posterior) if sys.stdout.isatty() else posterior) + b"\n")


def state_export(
    settings: Settings, state: Path | None, path: Path | None, form: str | None, key: str | None
) -> None:
    from streamer.tools.state.backup import export
    from streamer.tools.state.inspect import write_coefficients

    if path and state and path.resolve() == state.resolve():
        raise ConfigurationError(f"the export would replace {state}, the state itself: name another file")
    with _open_store(settings, state) as store, _output(path) as output:
        if form == "csv" or (form is None and path and path.suffix.lower() == ".csv"):
            text = io.TextIOWrapper(output, encoding="utf-8", newline="")
            count = write_coefficients(settings, store, text, key)
            text.detach()
        else:
            count = export(settings, store, output, key)
    log.info("exported %d keys", count)


def state_import(
    settings: Settings,
    state: Path | None,
    path: Path,
    key: str | None,
    new_key: str | None,
    overwrite: bool,
    renamed_features: bool,
    partitioner: str | None,
) -> None:
    from streamer.tools.state.backup import import_records, read_backup, select

    if new_key is not None and key is None:
        raise ConfigurationError("--as needs --key, to say which posterior to take")
    settings, records = read_backup(settings, path, renamed_features=renamed_features)
    records = records if key is None else select(records, key, new_key)
    with _open_store(settings, state, writes=True, creates=True) as store:
        count = import_records(
            settings, store, records, partitioner=partitioner, overwrite=overwrite, whole=key is None
        )
    log.info("imported %d keys", count)


def state_reset(settings: Settings, state: Path | None, key: str) -> None:
    from streamer.tools.state.forget import reset

    with _open_store(settings, state, writes=True) as store:
        reset(store, key)
    log.info("forgot %r; its next reading starts afresh", key)


def state_expire(settings: Settings, state: Path | None, idle: str) -> None:
    from streamer.tools.state.forget import expire

    try:
        before = (time.time() - parse_duration(idle)) * 1000
    except ValueError as error:
        raise ConfigurationError(f"--idle: {error}") from None
    with _open_store(settings, state, writes=True) as store:
        log.info("forgot %d keys", expire(settings, store, before))


def state_repartition(settings: Settings, partitioner: str | None) -> None:
    from streamer.backends.kafka.repartition import repartition

    repartition(settings, partitioner)


def _open_store(
    settings: Settings, database: Path | None, *, writes: bool = False, creates: bool = False
) -> AbstractContextManager["Store"]:
    if database:
        from streamer.backends.sqlite import SqliteStore

        return SqliteStore(database, writes=writes, creates=creates)
    from streamer.backends.kafka.store import KafkaStore

    return KafkaStore(settings, creates=creates)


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
