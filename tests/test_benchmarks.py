"""The benchmark's machinery, at a size too small to time."""

import pytest

from benchmarks.lab import Lab
from benchmarks.table import at_least, at_most
from benchmarks.workloads import Workload


@pytest.mark.parametrize("program", ["copy_confluent", "confluent"])
def test_a_run_accounts_for_every_event(broker, program):
    with Lab(bootstrap=broker) as lab:
        assert lab.run(program, Workload(events=5000, form="spoiled")).events == 5000


def test_a_miss_is_shown_as_a_miss():
    assert at_least("speed", 24.9, 25, "{:.1f} times").cells()[1:4] == ["24.9 times", "≥ 25", "**missed**"]
    assert at_most("idle", 0.015, 0.02, "{:.1%}").cells()[1:4] == ["1.5%", "≤ 2%", "met"]
