"""The state tools, over Kafka or SQLite alike."""
