"""No op waits for the device, except as documented, and all its work is on the current stream."""

from functools import partial

import cupy
import pytest

from benchmarks.gpu_check.hold import Hold
from conformance.conftest import pytest_generate_tests  # noqa: F401 - it provides the records
from conformance.driver import Refusals, trials, usual_precision
from portops.testing._compare import in_precision

_ITERATE = "eig eigvals eigh eigvalsh svd svdvals pinv matrix_rank matrix_norm det"
_FACTOR = "cholesky qr solve inv slogdet"
#: What docs/cuda.md says may wait in cuSOLVER. The records themselves mark the rest of its list.
DOCUMENTED = {f"linalg.{name}" for name in f"{_ITERATE} {_FACTOR}".split()}


@pytest.fixture(scope="session")
def hold(gpu_stream):
    """A hold that has told right from wrong in this process. Without one, no test can pass."""
    hold, x = Hold(gpu_stream), cupy.asarray([1.0, 2.0])

    def stray(x):
        with cupy.cuda.Stream.null:
            return [x + x]

    assert hold.where_it_waits(x.get), "control: a copy to the host was not seen to wait"
    assert hold.where_it_waits(partial(cupy.nonzero, x)), "control: nonzero was not seen to wait"
    assert not hold.where_it_waits(lambda: [x + x for _ in range(3000)]), "control: sums waited"
    assert hold.stays_on_stream(lambda x: [x + x], [x]), "control: a sum seemed to stray"
    assert not hold.stays_on_stream(stray, [x]), "control: a sum on the default stream was missed"
    return hold


def _calls(record, target):
    """Yield the forward and the VJP of each sample, and whether it is the first of its kind."""
    for kind in record.dtypes.split():
        for index, trial in enumerate(trials(record, kind)):
            precision = usual_precision(trial, target)
            for probe in trial.probes:
                if probe.modes in ((), ("VJP",)):
                    dtypes = [in_precision(x.dtype.name, precision) for x in probe.inputs]
                    yield probe, list(map(target.from_host, probe.inputs, dtypes)), index == 0


def test_stream(record, portops_target, hold, request):
    waits, strays = {}, []
    documented = record.data_dependent or record.name in DOCUMENTED
    found = {"op": record.label, "documented": documented, "waits": waits}
    request.node.user_properties.extend(found.items())
    for probe, arrays, is_first in _calls(record, portops_target):
        mode = "VJP" if probe.modes else "forward"
        if mode in waits:  # each wait takes a second to show
            continue
        with Refusals(record, portops_target).allowed():
            if where := hold.where_it_waits(partial(probe.call, *arrays)):
                waits[mode] = where
            elif is_first and not hold.stays_on_stream(probe.call, arrays):
                strays.append(mode)
    assert not strays, f"the {strays[0]} does work off the current stream"
    assert documented or not waits, f"it waits for the device: {waits}"
