"""The work on one partition of keys: readings and commands in, effects out. No I/O and no clock."""
