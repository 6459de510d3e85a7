"""What an operator can ask of running workers, through `<name>.commands`."""

import msgspec


class Reset(msgspec.Struct, tag="reset", tag_field="command"):
    """Forget one key."""

    key: str


class Expire(msgspec.Struct, tag="expire", tag_field="command"):
    """Forget every key whose last reading is older than this time, in epoch milliseconds."""

    before: float


Command = Reset | Expire
