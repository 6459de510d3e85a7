"""A fleet with all that has metrics of its own: targets, a reference join, a pool and a frozen key."""

import numpy as np

from streamer.engine.commands import Freeze
from streamer.engine.partition import References
from tests.monitor.rig import MARKUP, START, Rig

SITES = {"roof": [MARKUP, "roof-2", "roof-3"], "yard": ["yard-1", "yard-2", "yard-3"], "far": ["borrower"]}
HOURS = 240
_FAULTY_HOURS = 12


def network():
    """The NO2 reference on the roof has stuck at zero. There is no reference at the far site."""
    targets = {name: {"features": [f"{name}_raw"], "target": name} for name in ("no2", "o3")}
    reference = {"site": "site", "min_coverage": 0, "input": {"key": "site"}}
    rig = Rig(name="network", targets=targets, reference=reference, model={"pool": True})
    for first in range(0, HOURS, 24):
        readings, references = [], []
        for hour in range(first, first + 24):
            time = 3600 * (START // 3600 + hour)
            for site, keys in SITES.items():
                truth = dict(zip(targets, 50 + 20 * np.sin([hour / 4, hour / 3]), strict=True))
                for key in keys:
                    raw = {
                        f"{name}_raw": value / 2 + rig.random.normal(0, 0.2) for name, value in truth.items()
                    }
                    readings.append((key, {"time": time + 1800, "site": site, **raw}))
                if site == "roof" and hour >= HOURS - _FAULTY_HOURS:
                    truth["no2"] = 0
                if site != "far":
                    references.append((site, {"time": time, "site": site, **truth}))
        rig.commit(rig.decode(readings))
        rig.commit(References(rig.decode(references, references=True), 1000 * (time + 3600)))
    last = [(key, value | {"time": value["time"] + 3600}) for key, value in readings[-7:]]
    rig.commit(rig.decode(last))
    rig.commit(Freeze(["yard-1"]))
    return rig
