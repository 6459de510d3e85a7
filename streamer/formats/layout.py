"""Which fields to take from a record, and the stated limits on input."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import inf
from typing import Self

from streamer.errors import ConfigurationError
from streamer.settings import Settings
from streamer.settings.input import RecordSettings, Wanted

MAX_MESSAGE_BYTES = 1 << 20
MAX_DOCUMENT_BYTES = 256 << 20
MAX_NESTING = 100
MAX_RECORDS = 10_000
MAX_CELL_LENGTH = 4096
MAX_QUOTED_BYTES = 64 * 1024


@dataclass(frozen=True, slots=True)
class Target:
    """Where a record holds what one calibration needs."""

    name: str
    """Empty if the configuration has no `[targets]`."""
    features: tuple[str, ...]
    feature_limit: float
    truth: str | None
    """The field of the true value, if these records can hold it."""
    truth_std: float | str | None
    where: Mapping[str, tuple[Wanted, ...]]
    """What a record must match, beyond the layout's own `where`."""

    @property
    def quantities(self) -> tuple[str, ...]:
        others = (name for name in (self.truth, self.truth_std) if isinstance(name, str))
        return (*self.features, *others)


@dataclass(frozen=True)
class Layout:
    section: str
    """The table of the configuration that messages to the user should name."""
    options: RecordSettings
    targets: tuple[Target, ...]
    key: tuple[str, ...]
    """The fields that name the stream, or a reference's site."""
    key_required: bool
    """If not, the first of those fields that a record has is taken, or else its message's key."""
    time_required: bool
    lists: Mapping[str, int] | None = None
    """As in `Settings`."""
    keep: tuple[str, ...] = ()
    site: str | None = None
    end: tuple[str, ...] = ()
    longest: float = inf
    """Of a reference's own period, in milliseconds."""
    references: bool = False
    zone_unknown: bool = False
    """A time without an offset cannot be read: the configuration gives reason to doubt that it is UTC."""
    stamp_unknown: bool = False
    """Nothing says whether a reference's time marks the start of its period or the end."""
    whole_file: bool = False
    """The records are a file's, which can be refused as a whole."""
    default_key: str | None = None
    """For a record that names none at all."""
    totals: bool = False
    """A row with no time may be a spreadsheet's summary of the others."""

    @classmethod
    def of_readings(cls, settings: Settings) -> Self:
        options, reference = settings.input, settings.reference
        # With a join, a target's field is the reference's, and a reading's field of that name is not it.
        has_truth = not (reference and settings.targets)
        targets = [
            Target(
                name,
                single.input.features,
                single.spec.feature_limit,
                single.input.target if has_truth else None,
                single.input.target_std if has_truth else None,
                settings.targets[name].where if name and has_truth else {},
            )
            for name, single in settings.by_target.items()
        ]
        return cls(
            section="input",
            options=options,
            targets=tuple(targets),
            key=options.key or (),
            key_required=options.key is not None,
            time_required=reference is not None,
            lists=settings.lists,
            keep=settings.output.keep,
            site=reference.site if reference else None,
        )

    @classmethod
    def of_references(cls, settings: Settings) -> Self:
        if settings.reference is None:
            raise ConfigurationError("--reference needs a [reference] section in the configuration")
        own = settings.reference.input
        inherited = {"missing", "kind", "target_std"} - own.model_fields_set
        options = own.model_copy(update={name: getattr(settings.input, name) for name in inherited})
        targets = []
        for name, single in settings.by_target.items():
            assert single.reference
            truths, where = single.reference.input, settings.targets[name].where if name else {}
            std = options.target_std if truths.target_std is None else truths.target_std
            targets.append(Target(name, (), inf, truths.target, std, where))
        return cls(
            section="reference.input",
            options=options,
            targets=tuple(targets),
            key=options.key or ("site",),
            key_required=options.key is not None,
            time_required=True,
            lists={},
            end=options.end or (),
            longest=1000 * (settings.reference.period + settings.reference.max_delay),
            references=True,
            zone_unknown="timezone" not in own.model_fields_set and settings.input.zone != own.zone,
            stamp_unknown=settings.reference.stamp is None and not options.end,
            default_key=settings.reference.site_name,
        )

    def in_file(self) -> Self:
        """A row has no message key, so the column "key" stands in for it."""
        return replace(self, key=self.key if self.key_required else (*self.key, "key"), whole_file=True)

    def keyed_by(self, fields: Container[str]) -> Self:
        """In a file that has the key's field, a record without it is a fault and not the stream "default"."""
        named = [] if self.key_required else [name for name in self.key if name in fields]
        return replace(self, key=(named[0],), key_required=True) if named else self

    @cached_property
    def features(self) -> tuple[str, ...]:
        """Those of all the targets."""
        return tuple(dict.fromkeys(name for target in self.targets for name in target.features))

    @cached_property
    def quantities(self) -> tuple[str, ...]:
        """The fields that are read as numbers, directly or for a formula."""
        names = [name for target in self.targets for name in target.quantities]
        names += [name for name in self.keep if name in self.options.derived]
        return tuple(dict.fromkeys(source for name in names for source in self.options.sources(name)))

    @cached_property
    def filters(self) -> list[tuple[str, tuple[Wanted, ...]]]:
        """Each field that selects records, with the values that it may have."""
        return [*self.options.where.items(), *(item for each in self.targets for item in each.where.items())]

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """The fields that are read as text."""
        names = (*self.key, self.site, self.options.kind, *(name for name, _ in self.filters))
        return tuple(name for name in names if name)

    @cached_property
    def fields(self) -> tuple[str, ...]:
        """Every field that is read, once."""
        kept = (name for name in self.keep if name not in self.options.derived)
        return tuple(dict.fromkeys((*self.labels, *self.options.time, *self.end, *self.quantities, *kept)))

    @cached_property
    def needed(self) -> dict[str, str]:
        """The fields that a file must have, each with the setting that names it.

        The target and the time may be absent under their default names. So may what only describes a
        reference, since a file of plain readings has no use for it.
        """
        options, section = self.options, self.section
        settings = {
            f"{section}.key": self.key if self.key_required else (),
            f"{section}.where": tuple(options.where),
            f"{section}.time": options.time if self.time_required or options.time != ("time",) else (),
            f"{section}.end": self.end,
            "reference.site": (self.site,) if self.site else (),
            "output.keep": tuple(name for name in self.keep if name not in options.derived),
        }
        quantities: dict[str, tuple[str, ...]] = {}
        for target in self.targets:
            table = f"targets.{target.name}" if target.name else section
            settings[f"{table}.where"] = tuple(target.where) or settings.get(f"{table}.where", ())
            quantities[f"{table}.features"] = target.features
            named = target.truth not in ("y", target.name) and not self.time_required
            if target.truth and (self.references or named):
                quantities[f"{table}.target"] = (target.truth,)
        needed = {
            source: f"{section}.derived.{name}" if name in options.derived else setting
            for setting, names in quantities.items()
            for name in names
            for source in options.sources(name)
        }
        return needed | {name: setting for setting, names in settings.items() for name in names}
