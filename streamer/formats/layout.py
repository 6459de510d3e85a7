"""Which fields to take from a record, and the stated limits on input."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from math import inf
from typing import Self

from streamer.errors import ConfigurationError
from streamer.settings import Settings
from streamer.settings.input import RecordSettings

MAX_MESSAGE_BYTES = 1 << 20
MAX_NESTING = 100
MAX_RECORDS = 10_000
MAX_CELL_LENGTH = 4096
MAX_QUOTED_BYTES = 64 * 1024


@dataclass(frozen=True, slots=True)
class Layout:
    section: str
    """The table of the configuration that messages to the user should name."""
    options: RecordSettings
    features: tuple[str, ...]
    feature_limit: float
    target_limit: float
    key: tuple[str, ...]
    """The fields that name the stream, or a reference's site."""
    key_required: bool
    """If not, the first of those fields that a record has is taken, or else its message's key."""
    time_required: bool
    lists: Mapping[str, int] | None = None
    """As in `Settings`."""
    site: str | None = None
    end: tuple[str, ...] = ()
    longest: float = inf
    """Of a reference's own period, in milliseconds."""
    references: bool = False
    default_key: str | None = None
    """For a record that names none at all."""
    totals: bool = False
    """A row with no time may be a spreadsheet's summary of the others."""

    @classmethod
    def of_readings(cls, settings: Settings) -> Self:
        options, spec, reference = settings.input, settings.spec, settings.reference
        return cls(
            section="input",
            options=options,
            features=options.features,
            feature_limit=spec.feature_limit,
            target_limit=spec.target_limit,
            key=options.key or (),
            key_required=options.key is not None,
            time_required=reference is not None,
            lists=settings.lists,
            site=reference.site if reference else None,
        )

    @classmethod
    def of_references(cls, settings: Settings) -> Self:
        if settings.reference is None:
            raise ConfigurationError("--reference needs a [reference] section in the configuration")
        options = settings.reference.input
        if "missing" not in options.model_fields_set:
            options = options.model_copy(update={"missing": settings.input.missing})
        return cls(
            section="reference.input",
            options=options,
            features=(),
            feature_limit=settings.spec.feature_limit,
            target_limit=settings.spec.target_limit,
            key=options.key or ("site",),
            key_required=options.key is not None,
            time_required=True,
            end=options.end or (),
            longest=1000 * (settings.reference.period + settings.reference.max_delay),
            references=True,
            default_key=settings.reference.site_name,
        )

    def in_file(self) -> Self:
        """A row has no message key, so the column "key" stands in for it."""
        return replace(self, key=self.key if self.key_required else (*self.key, "key"))

    def keyed_by(self, fields: Container[str]) -> Self:
        """In a file that has the key's field, a record without it is a fault and not the stream "default"."""
        named = [] if self.key_required else [name for name in self.key if name in fields]
        return replace(self, key=(named[0],), key_required=True) if named else self

    @property
    def labels(self) -> tuple[str, ...]:
        """The fields that are read as text."""
        return (*self.key, *([self.site] if self.site else []), *self.options.where)

    @property
    def fields(self) -> tuple[str, ...]:
        """Every field that is read, once."""
        options = self.options
        return tuple(dict.fromkeys((*self.labels, *options.time, *self.end, *options.quantities)))

    @property
    def needed(self) -> dict[str, str]:
        """The fields that a file must have, each with the setting that names it.

        The target and the time may be absent under their default names.
        """
        options, section = self.options, self.section
        settings = {
            f"{section}.features": self.features,
            f"{section}.key": self.key if self.key_required else (),
            f"{section}.where": tuple(options.where),
            f"{section}.time": options.time if self.time_required or options.time != ("time",) else (),
            f"{section}.end": self.end,
            "reference.site": (self.site,) if self.site else (),
        }
        if self.references or (options.target != "y" and not self.time_required):
            settings[f"{section}.target"] = (options.target,)
        return {name: setting for setting, names in settings.items() for name in names}
