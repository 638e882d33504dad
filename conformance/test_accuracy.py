"""A short run of the accuracy sweep; `python -m conformance.accuracy` is the long one."""

import pytest

from conformance.accuracy.measure import BOUNDS, DTYPES, PATHS, Sweep, allowed, is_swept
from conformance.driver import only, sampled

POINTS = 48


@sampled
@only(is_swept)
@pytest.mark.parametrize("precision", DTYPES)
def test_accuracy(record, precision):
    sweep = Sweep(record, precision, POINTS)
    misses = [
        f"{path} {order}: {worst}"
        for path, target in PATHS.items()
        if not target.missing()
        for order, worst in sweep.of_portops(target, good_enough=BOUNDS["value"]).items()
        if worst.ulps > allowed(record, order)
    ]
    assert not misses, f"{record.label} in {precision}:\n" + "\n".join(misses)
