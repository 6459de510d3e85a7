"""Where input comes from and where effects are committed: Kafka, MQTT, files, SQLite and memory."""
