"""`python -m tests.faults.mutants SAFEGUARD run CONFIG`: the worker with one safeguard taken out."""

import sys
from pathlib import Path

from confluent_kafka import TopicPartition

from streamer.backends.kafka import restore, session
from streamer.backends.kafka.clients.confluent import ConfluentWriter
from streamer.backends.kafka.clients.kafka_python import PythonWriter
from streamer.backends.kafka.log import read_range
from streamer.cli import main
from streamer.settings import load_settings
from tests.harness import reader


def remove_fencing(settings):
    """Offsets go in with the group's name but no generation, which a broker accepts from anybody."""
    with reader(settings.kafka.bootstrap_servers, group=settings.name) as outsider:
        metadata = outsider.consumer_group_metadata()
    for writer, anybody in (ConfluentWriter, metadata), (PythonWriter, settings.name):

        def advance(self, offsets, _, advance=writer.advance, anybody=anybody):
            advance(self, offsets, anybody)

        writer.advance = advance


def remove_restore_target(settings):
    """A restore ends where a reader of committed data is told that the log ends."""

    def read_to_stable_end(client, places):
        with reader(settings.kafka.bootstrap_servers, "read_committed") as consumer:
            ends = {at: consumer.get_watermark_offsets(TopicPartition(*at), timeout=60)[1] for at in places}
        return read_range(client, client.starts(places), ends)

    assert restore.read_to_end
    restore.read_to_end = read_to_stable_end


def remove_wait_for_earlier_owners(_):
    """A restore begins although the last owner's offsets are accepted and its commit may yet come."""
    assert session.await_earlier_owners
    session.await_earlier_owners = lambda client, places, _: client.committed(places)


SAFEGUARDS = {
    "fencing": remove_fencing,
    "restore target": remove_restore_target,
    "wait for earlier owners": remove_wait_for_earlier_owners,
}

if __name__ == "__main__":
    SAFEGUARDS[sys.argv.pop(1)](load_settings(Path(sys.argv[2])))
    sys.exit(main())
