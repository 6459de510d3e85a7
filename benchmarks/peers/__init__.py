"""What Streamer is measured against. Each is a script that imports nothing of this project."""
