"""What an operator can ask of a partition. Commands travel as JSON, on Kafka through `<name>.commands`.

Where a command has a `target`, None stands for every target.
"""

from typing import Literal

import msgspec


class _Command(msgspec.Struct, tag_field="command", omit_defaults=True):
    pass


class Reset(_Command, tag="reset"):
    """Forget one key. Its calibration records go on from the same number if it returns."""

    key: str
    target: str | None = None


class Expire(_Command, tag="expire"):
    """Forget every key from which nothing has arrived since this time, in epoch milliseconds."""

    before: float


class Freeze(_Command, tag="freeze"):
    """Stop these keys from learning. A key that the partition does not hold is passed over."""

    keys: list[str]
    target: str | None = None


class Thaw(_Command, tag="thaw"):
    """Let these keys learn again."""

    keys: list[str]
    target: str | None = None


class Curve(msgspec.Struct, omit_defaults=True, gc=False):
    """One key's coefficients, in the user's units. None stands for a figure that is not known."""

    key: str
    mean: list[float | None]
    covariance: list[list[float | None]] | None = None
    noise_std: float | None = None
    n: int = 0
    time: float | None = None
    """When the curve was true, in epoch milliseconds: it ages from then."""

    def has_terms(self, terms: int) -> bool:
        rows = [self.mean] * terms if self.covariance is None else self.covariance
        return {len(self.mean), len(rows), *map(len, rows)} == {terms}


class Adopt(_Command, tag="adopt"):
    """Replace the curves of these keys, which need not have sent a reading yet."""

    curves: list[Curve]
    reason: Literal["set", "rollback", "copy"]
    target: str = ""
    standby: bool = False
    """The command goes to every partition. Where a key is not held, its curve waits for its first reading."""


class Import(_Command, tag="import"):
    """Take over state from a backup: its records by name, with the `model` and `layout` records they need.

    All that the partition holds of a key that has a `posterior` record here is replaced.
    """

    records: dict[str, bytes]
    recorded: bool = False
    """Write a calibration record for each key, numbered on from its own. A whole backup keeps its numbers."""


class PoolSample(_Command, tag="pool_sample"):
    """From a partition to the first: a sample of its new references, and the anchors that were reset."""

    rows: bytes
    forgotten: list[float] = []
    target: str = ""


class PoolEstimate(_Command, tag="pool_estimate"):
    """From the first partition to each: the fleet's new estimate. One without fields withdraws the last."""

    fields: dict[str, bytes]
    target: str = ""


class Tick(_Command, tag="tick"):
    """Nothing but the time at which it arrives. A partition that is `due` needs one, and then a flush."""


Command = Reset | Expire | Freeze | Thaw | Adopt | Import | PoolSample | PoolEstimate | Tick

encode_command = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Command).decode


def decode_command(value: bytes) -> Command:
    """Raises ValueError for anything that is not a command."""
    try:
        command: Command = _decode(value)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
    return command
