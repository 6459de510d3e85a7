"""The `streamer` command: logs to stderr, and exits 0 when done, 2 on a usage error and 1 otherwise."""

import logging
import os
import sys
import threading
from contextlib import suppress
from typing import Any

from streamer.cli.logs import configure_logs
from streamer.cli.parser import parse
from streamer.errors import StreamerError

log = logging.getLogger(__name__)


def script() -> None:
    status = main()
    if threading.active_count() > 1:
        # An abandoned call keeps its client's native threads at work, and they can crash a normal exit.
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(status)
    sys.exit(status)


def main(argv: list[str] | None = None) -> int:
    arguments = vars(parse(argv))
    log_format = arguments.pop("log_format")
    configure_logs(log_format, timestamps=arguments["action"] == "run")
    try:
        _act(**arguments)
        sys.stdout.flush()
        return 0
    except StreamerError as error:
        cause, status = str(error), error.exit_status
    except BrokenPipeError:
        # The reader has gone, as after `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        cause = f"{place}{error.strerror or error}"
        status = 2 if isinstance(error, FileNotFoundError | IsADirectoryError) else 1
    except KeyboardInterrupt:
        return 1
    except Exception:
        if log_format == "text":
            raise
        log.exception("stopped by an unexpected error")
        return 1
    if log_format == "json":
        log.error("%s", cause)
    else:
        print(f"streamer: {cause}", file=sys.stderr)
    return status


def _act(action: Any, **arguments: Any) -> None:
    """`action` is a function, or the name of one in `actions`, which takes settings in place of a path."""
    if callable(action):
        action(**arguments)
        return
    # Imported only now, so that --help and usage errors load no library.
    from streamer.cli import actions
    from streamer.settings import load_settings

    if "config" in arguments:
        arguments["settings"] = load_settings(arguments.pop("config"))
    getattr(actions, action)(**arguments)
