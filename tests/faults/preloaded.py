"""Importing this loads what a worker needs, compiled kernels included, and connects to nothing."""

import streamer.backends.kafka.clients.confluent
import streamer.backends.kafka.clients.kafka_python
import streamer.backends.kafka.worker  # noqa: F401
from streamer.formats.encode import prediction_values
from tests.calibrators import make_settings, readings, restored

_reading = readings("sensor", [0], [1], [1])
prediction_values(_reading, restored(make_settings(), []).process(_reading))
