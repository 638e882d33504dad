import array_api_strict
import numpy as np
import pytest

from portops._ops.random.threefry import threefry

# The known answers published with Random123 for Threefry-2x32-20: key, counter, result.
KNOWN_ANSWERS = [
    ((0x00000000, 0x00000000), (0x00000000, 0x00000000), (0x6B200159, 0x99BA4EFE)),
    ((0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), (0x1CB996FC, 0xBB002BE7)),
    ((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)),
]


@pytest.mark.parametrize("xp", [np, array_api_strict])
@pytest.mark.parametrize(("key", "counter", "expected"), KNOWN_ANSWERS)
def test_known_answers(xp, key, counter, expected):
    def words(pair):
        return tuple(xp.asarray(np.array([word], np.uint32).view(np.int32)) for word in pair)

    result = threefry(words(key), words(counter))
    assert tuple(int(word[0]) % 2**32 for word in result) == expected
