"""Where a sensor stood when it took a reading."""

from streamer.formats.columns import Readings
from streamer.settings import Settings


class Sites:
    def __init__(self, settings: Settings) -> None:
        assert settings.reference
        self._reference = settings.reference
        self._stays = settings.reference.stays(settings.input.zone)

    def of(self, readings: Readings) -> list[str]:
        """Each reading's site; "" where it had none."""
        if self._reference.site is not None:
            return readings.sites or [""] * len(readings)
        if self._reference.site_name is not None:
            return [self._reference.site_name] * len(readings)
        if self._reference.sites is not None:
            return list(map(self._look_up, readings.keys, readings.time.tolist()))
        return readings.keys

    def _look_up(self, key: str, time: float) -> str:
        for since, until, site in self._stays.get(key, ()):
            if since <= time < until:
                return site
        return ""
