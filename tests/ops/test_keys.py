import numpy as np
import pytest

from portops._ops.random.keys import draw_key


def _as_released(rng):
    bits = int(np.random.default_rng(rng).integers(2**64, dtype=np.uint64))
    return float((bits >> 32) - 2**31), float((bits & 0xFFFFFFFF) - 2**31)


@pytest.mark.parametrize(
    "make",
    [
        lambda: 7,
        lambda: 2**70,
        lambda: np.uint8(7),
        lambda: np.random.SeedSequence(7),
        lambda: np.random.PCG64(7),
        lambda: np.random.default_rng(7),
        lambda: np.random.Generator(np.random.MT19937(7)),
    ],
)
def test_every_kind_of_rng_keeps_its_stream(make):
    ours, theirs = make(), make()
    for _ in range(3):
        assert draw_key(ours) == _as_released(theirs)
        if isinstance(ours, np.random.Generator):  # this leaves half a word unused
            assert ours.random(dtype="float32") == theirs.random(dtype="float32")


def test_no_rng_gives_fresh_words_of_32_bits():
    words = np.array([draw_key(None) for _ in range(200)])
    assert len(np.unique(words, axis=0)) == 200
    assert (words == words.astype(np.int32)).all()
    assert (np.ptp(words, axis=0) > 2**31).all()
