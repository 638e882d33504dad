import numpy as np
import pytest

import portops as po
from portops._ops.linalg.einsum import _cheapest

SIZES = {"a": 2, "b": 3, "c": 1, "D": 4, "e": 2}


def random_call(rng):
    texts, operands = [], []
    for _ in range(rng.integers(1, 8)):
        labels = "".join(rng.choice(list(SIZES), rng.integers(4)))
        stretched = rng.choice(list(SIZES))
        shape = [1 if label == stretched else SIZES[label] for label in labels]
        if rng.random() < 0.3:
            at = rng.integers(len(labels) + 1)
            labels = f"{labels[:at]}...{labels[at:]}"
            shape[at:at] = [(), (1,), (3,), (2, 1), (2, 3)][rng.integers(5)]
        texts.append(labels)
        operands.append(rng.integers(-3, 4, shape))
    subscripts = ",".join(texts)
    if rng.random() < 0.6:
        output = [label for label in SIZES if label in subscripts and rng.random() < 0.5]
        subscripts += "->" + "".join(rng.permutation([*output, "..."]))
    return subscripts, operands


@pytest.mark.parametrize("seed", range(3))
def test_random_subscripts_agree_with_numpy(seed):
    rng = np.random.default_rng(seed)
    for _ in range(100):
        subscripts, operands = random_call(rng)
        expected = np.einsum(subscripts, *operands)
        found = po.einsum(subscripts, *operands)
        np.testing.assert_array_equal(found, expected, err_msg=subscripts, strict=True)


@pytest.mark.parametrize("count", [2, 7])
def test_a_chain_is_contracted_from_its_vector(count):
    labels = "abcdefgh"[: count + 1]
    terms = (*[labels[at : at + 2] for at in range(count)], labels[-1])
    multiplications, _ = _cheapest(terms, "a", tuple((label, 100) for label in labels))
    assert multiplications == count * 100**2


def test_the_result_is_a_new_array():
    x = np.eye(2)
    assert not np.shares_memory(po.einsum("ij->ji", x), x)


def test_numbers_stay_weak_and_lists_are_refused():
    assert po.einsum("i,->i", np.ones(2, np.float32), 2.0).dtype == np.float32
    with pytest.raises(TypeError, match="einsum: operand 1 must be an array, got list"):
        po.einsum("i,i", np.ones(2), [1.0, 2.0])
