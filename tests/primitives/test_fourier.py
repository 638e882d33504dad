import numpy as np
import pytest

import portops as po


@pytest.mark.parametrize("name", ["fftfreq", "rfftfreq"])
@pytest.mark.parametrize("n", [1, 6, 7])
def test_frequencies(name, n):
    function = getattr(po.namespace().fft, name)
    np.testing.assert_allclose(function(n, d=0.1), getattr(np.fft, name)(n, 0.1), strict=True)
    assert function(n, dtype=np.float32).dtype == np.float32


def test_frequencies_are_made_on_the_device_with_its_dtype():
    strict = pytest.importorskip("array_api_strict")
    device = strict.Device("no_float64")
    found = po.namespace(strict.ones(1)).fft.fftfreq(4, device=device)
    assert (found.device, found.dtype) == (device, strict.float32)


def test_bad_frequencies():
    fft = po.namespace().fft
    with pytest.raises(ValueError, match="fftfreq: n must be at least 1, got 0"):
        fft.fftfreq(0)
    with pytest.raises(TypeError, match="rfftfreq: dtype"):
        fft.rfftfreq(2, dtype=np.int32)
