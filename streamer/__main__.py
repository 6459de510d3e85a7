from streamer.cli import script

script()
