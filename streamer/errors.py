"""Failures that a user can act on. The command line prints them as one message, with no traceback."""


class StreamerError(Exception):
    """Names a cause and, where there is one, the cure."""

    exit_status = 1


class ConfigurationError(StreamerError):
    """The command or its configuration is wrong, or does not fit the input."""

    exit_status = 2


class StateError(StreamerError):
    """Stored state is damaged, too new, or was made under another model."""


class Unavailable(StreamerError):
    """Something that the input depends on, such as a schema registry, cannot be reached just now."""
