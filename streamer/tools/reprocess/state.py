"""`reprocess --state`: the database in which the final calibrations are left."""

from collections.abc import Mapping

from streamer.backends.sqlite import SqliteStore
from streamer.backends.store import load
from streamer.engine.checkpoint import REPLAYED
from streamer.engine.commands import Import
from streamer.engine.effects import Effects
from streamer.engine.partition import Partition
from streamer.formats.columns import Readings
from streamer.settings import Settings
from streamer.tools.replay.seen import SeenRows
from streamer.tools.reprocess.target import Target


class State:
    """Nothing is committed before `save`. State of another model is refused at once."""

    def __init__(self, settings: Settings, database: SqliteStore) -> None:
        self._settings, self._database = settings, database
        self.partition = load(settings, database)
        self._seen = SeenRows(database.named(REPLAYED), self.partition)

    def note(self, readings: Readings) -> None:
        """Remember these rows, so that a later `replay` into the database does not learn them again."""
        self._seen.take_new(readings)
        self._database.stage([Effects(0, state=self._seen.checkpoint())])

    def save(self, targets: Mapping[str, Target]) -> None:
        self.partition.apply(_import_of(self._settings, targets))
        self._database.write([self.partition.flush("whole")])


def _import_of(settings: Settings, targets: Mapping[str, Target]) -> Import:
    """The command that gives a partition the final calibration of each key that had references."""
    scratch = Partition(settings)
    for name, target in targets.items():
        calibrator, bank = scratch.calibrators[name], target.bank
        keys = target.referenced_keys
        slots = calibrator.admit(keys, Effects(0))
        calibrator.bank.load(slots, bank.dump(bank.find(keys)), bank.layout)
        calibrator.rewritten(slots)
    records = {name.decode(): value for name, value in scratch.flush("whole").state if value is not None}
    return Import(records, recorded=True)
