"""A new name reads on from where a backup's fleet stopped, or it would learn that input again."""

from collections.abc import Iterable

import msgspec

from streamer.backends.kafka.clients.base import Client, Offsets
from streamer.backends.kafka.progress import Progress
from streamer.backends.kafka.topics import Topics
from streamer.engine.checkpoint import BOOKMARK, Record, decode
from streamer.errors import StateError


def bookmarks_in(records: Iterable[Record]) -> list[Progress]:
    values = {name: value for name, value in records if name.startswith(BOOKMARK) and value}
    return [decode(name, value, Progress, msgspec.json.decode) for name, value in values.items()]


def starting_offsets(client: Client, topics: Topics, bookmarks: list[Progress], known: Offsets) -> Offsets:
    """For the input that this name has never read. `known` is what its progress records hold."""
    inputs = topics.places(*topics.inputs) if bookmarks else []
    ends = client.ends(inputs) if inputs else {}
    unread = ends.keys() - known.keys() - client.committed(inputs).keys()
    return {
        place: min(offset, ends[place])
        for bookmark in bookmarks
        for place, offset in bookmark.offsets.items()
        if place in unread and not bookmark.outlived(topics, place)
    }


def require_drained(client: Client, topics: Topics, bookmarks: list[Progress]) -> None:
    """What a backup's fleet had routed but not learned is in neither its state nor its unread input."""
    learned = {
        place: offset
        for bookmark in bookmarks
        for place, offset in bookmark.offsets.items()
        if place.topic.endswith(".events") and place.topic not in topics.inputs
    }
    if not learned or not client.topics([min(learned).topic]):
        return
    for place, end in client.ends(list(learned)).items():
        if end > learned[place]:
            raise StateError(
                f"{place} holds readings that this backup has not learned, and that a new name may pass "
                'over: finish the old name with "streamer run --drain" and export again, or set '
                "kafka.skip_lost_input = true to do without them"
            )
