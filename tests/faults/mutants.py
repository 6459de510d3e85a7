"""Workers with one safeguard taken out, each with the events that are sure to expose it."""

import time

from confluent_kafka import TopicPartition

from streamer.backends.kafka import restore
from streamer.backends.kafka.clients.confluent import ConfluentClient, ConfluentWriter
from streamer.backends.kafka.clients.kafka_python import PythonWriter
from streamer.backends.kafka.log import read_range
from tests.faults.faults import begin_in_state, restart
from tests.harness import reader


def remove_fencing(settings):
    """Offsets go in with the group's name but no generation, which a broker accepts from anybody."""
    with reader(settings.kafka.bootstrap_servers, group=settings.name) as outsider:
        metadata = outsider.consumer_group_metadata()
    for writer, anybody in (ConfluentWriter, metadata), (PythonWriter, settings.name):

        def advance(self, offsets, _, advance=writer.advance, anybody=anybody):
            advance(self, offsets, anybody)

        writer.advance = advance


def commit_after_another_has_done_the_same_work(trial):
    held = _hold_a_transaction_with_readings(trial, "before the first write")
    with trial.stalled("a"):
        trial.advances()
    _let_it_commit(trial, held)


def remove_restore_target(settings):
    """A restore ends where a reader of committed data is told that the log ends."""

    def read_to_stable_end(client, places):
        with reader(settings.kafka.bootstrap_servers, "read_committed") as consumer:
            ends = {at: consumer.get_watermark_offsets(TopicPartition(*at), timeout=60)[1] for at in places}
        return read_range(client, client.starts(places), ends)

    assert restore.read_to_end
    restore.read_to_end = read_to_stable_end


def restore_behind_an_open_transaction(trial):
    intruder = begin_in_state(trial)
    trial.advances()
    restart(trial, "a")
    trial.advances()  # A sound worker would wait here for ever.
    intruder.abort_transaction(60)


def remove_wait_for_earlier_owners(_):
    """A restore begins although the last owner's offsets are accepted and its commit may yet come."""
    assert ConfluentClient.settled
    ConfluentClient.settled = ConfluentClient.committed


def commit_after_another_has_restored(trial):
    """The worker must linger, so that its state leaves only after its offsets have been accepted."""
    held = _hold_a_transaction_with_readings(trial, "before the state")
    restores = trial.workers["b"].log.count("restored")
    with trial.stalled("a"):
        trial.wait_for(lambda: trial.workers["b"].log.count("restored") > restores, "the other to restore")
    _let_it_commit(trial, held)


def _hold_a_transaction_with_readings(trial, moment):
    """Let worker "a" go quiet first, since a transaction with no readings could be repeated harmlessly."""
    trial.feed.stop()
    trial.feed.send(0)
    trial.catches_up()
    link = trial.link("a")
    trial.wait_for(lambda: time.monotonic() - link.last_in_transaction > 5, "the worker to go quiet")
    trap = link.trap(moment)
    trial.feed.start()
    return trial.sprung(trap)


def _let_it_commit(trial, held):
    committed = trial.link("a").trap("after the commit").release()
    held.release()
    trial.sprung(committed)


MUTANTS = {
    "fencing": (remove_fencing, commit_after_another_has_done_the_same_work),
    "restore target": (remove_restore_target, restore_behind_an_open_transaction),
    "wait for earlier owners": (remove_wait_for_earlier_owners, commit_after_another_has_restored),
}
