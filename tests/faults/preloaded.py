"""Importing this loads what a worker needs, compiled kernels included, and connects to nothing."""

import streamer.backends.kafka.clients.confluent
import streamer.backends.kafka.clients.kafka_python
import streamer.backends.kafka.worker
import streamer.cli.actions  # noqa: F401
from streamer.runtime.warm_up import warm_up
from streamer.settings import Settings

for sections in {}, {"model": {"adaptive": False}}, {"model": {"pool": True}, "reference": {}}:
    warm_up(Settings(name="preloaded", **sections))
