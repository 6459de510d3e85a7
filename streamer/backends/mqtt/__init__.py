"""`streamer run` on an MQTT broker, with its state in SQLite."""
