"""The reference join: pairs a site's value for a period with each sensor's readings in that period.

`Join` does this for a stream and `WholeJoin` for whole files. Both keep `Values` and `Sensors`, and
leave the work on each reading to one compiled loop, in kernel/.
"""

from streamer.engine.join.live import OUTCOMES, Join
from streamer.engine.join.sensors import Observations
from streamer.engine.join.whole import WholeJoin

__all__ = ["OUTCOMES", "Join", "Observations", "WholeJoin"]
