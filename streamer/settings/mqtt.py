"""`[mqtt]`: `streamer run` reads from an MQTT broker and keeps its state in SQLite."""

from streamer.settings.section import Section


class MqttSettings(Section):
    host: str = "127.0.0.1"
    port: int = 1883
    topic: str = "sensors/+/raw"
    output_topic: str = "calibrated/{key}"
    state: str = "streamer.db"
