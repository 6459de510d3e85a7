"""Importing this loads what a worker needs, compiled kernels included, and connects to nothing."""

import streamer.kafka.confluent
import streamer.kafka.kafka_python
import streamer.kafka.worker  # noqa: F401
from streamer.events.encode import prediction_values
from tests.pipelines import make_settings, readings, restored

_reading = readings("sensor", [0], [1], [1])
prediction_values(_reading, restored(make_settings(), []).process(_reading))
