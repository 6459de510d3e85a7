"""The record of a rejected message."""

import base64

import msgspec

from streamer.formats.columns import Reject
from streamer.formats.layout import MAX_QUOTED_BYTES

MAX_QUOTED_KEY_BYTES = 1024


def reject_value(
    reject: Reject, topic: str, partition: int, offset: int, key: bytes | None, value: bytes | None
) -> bytes:
    """The record for `<name>.rejected`. However large the message, this fits in one."""
    record = {
        "reason": reject.reason,
        "detail": reject.detail,
        "topic": topic,
        "partition": partition,
        "offset": offset,
        "element": reject.element,
        **_quoted("key", key, MAX_QUOTED_KEY_BYTES),
        **_quoted("value", value if reject.quoted else None, MAX_QUOTED_BYTES),
        "size": None if value is None else len(value),
        "truncated": value is not None and (len(value) > MAX_QUOTED_BYTES or not reject.quoted),
    }
    return msgspec.json.encode(record)


def _quoted(name: str, data: bytes | None, limit: int) -> dict[str, str | None]:
    """As text to read, and also as base64 where text would lose bytes."""
    if data is None:
        return {name: None}
    data = data[:limit]
    text = data.decode(errors="replace")
    if text.encode() == data:
        return {name: text}
    return {name: text, f"{name}_base64": base64.b64encode(data).decode()}
