"""Without a broker: files and pipes in, SQLite checkpoints."""
