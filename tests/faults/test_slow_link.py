"""A worker whose transactions are too large for its link, or cannot commit at all."""

import urllib.error
import urllib.request

from tests.broker import Cluster
from tests.faults.broker_faults import QUICK_TO_NOTICE
from tests.support import free_port


def test_after_an_abort_a_worker_gets_through_a_backlog_on_a_link_too_slow_for_its_timeout(lab, client):
    # The shared broker looks for expired transactions every 10 s, and so might miss this one.
    with (
        Cluster(1, QUICK_TO_NOTICE) as cluster,
        lab._replace(bootstrap=cluster.bootstrap).trial(client, kafka={"transaction_timeout": "1s"}) as trial,
    ):
        link, worker = trial.link("a"), trial.start("a")
        trial.feed.send(1)
        trial.catches_up()
        # A worker may adapt with no abort, so the link takes no predictions until it has had one.
        link.refused, link.bytes_per_second, link.delay = trial.topic("predictions"), 12_000, 0.01
        trial.feed.send(30)
        trial.wait_for(lambda: "cannot commit" in worker.log, "a transaction to be aborted")
        link.refused = None
        trial.catches_up()
        trial.verdict()


def test_a_worker_that_cannot_commit_is_unhealthy_and_says_why_until_it_can(lab):
    def health():
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/healthz", timeout=10):
                return "ok"
        except urllib.error.HTTPError as error:
            return error.read().decode()
        except OSError:
            return ""

    with lab.trial("confluent", kafka={"transaction_timeout": "1s"}) as trial:
        port, trial.link("a").refused = free_port(), trial.topic("predictions")
        trial.feed.send(20)
        trial.start("a", env={"STREAMER_HTTP__PORT": str(port), "STREAMER_HTTP__STUCK_AFTER": "8s"})
        trial.wait_for(lambda: "cannot commit about" in health(), "the worker to be unhealthy")
        trial.link("a").refused = None
        trial.catches_up()
        trial.wait_for(lambda: health() == "ok", "the worker to be healthy")
        trial.verdict()
