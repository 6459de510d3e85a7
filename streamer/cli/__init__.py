"""The `streamer` command: logs to stderr, and exits 0 when done, 2 on a usage error and 1 otherwise."""

import logging
import os
import sys
import threading
from contextlib import suppress

from streamer.cli.parser import parse
from streamer.errors import StreamerError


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
    action = arguments.pop("action")
    form = "%(asctime)s %(levelname)s %(message)s" if action == "run" else "%(message)s"
    logging.basicConfig(format=form, level=logging.WARNING)
    logging.getLogger("streamer").setLevel(logging.INFO)
    # Imported only now, so that --help and usage errors load no library.
    from streamer.cli import actions
    from streamer.settings import load_settings

    try:
        if "config" in arguments:
            arguments["settings"] = load_settings(arguments.pop("config"))
        getattr(actions, action)(**arguments)
        sys.stdout.flush()
    except StreamerError as error:
        print(f"streamer: {error}", file=sys.stderr)
        return error.exit_status
    except BrokenPipeError:
        # The reader has gone, as after `| head`. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        print(f"streamer: {place}{error.strerror or error}", file=sys.stderr)
        return 2 if isinstance(error, FileNotFoundError | IsADirectoryError) else 1
    except KeyboardInterrupt:
        return 1
    return 0
