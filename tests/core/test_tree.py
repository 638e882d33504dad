from collections import OrderedDict, defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import pytest

from portops._core.tree import flatten, flatten_like, tree_map, unflatten


class Pair(NamedTuple):
    first: object
    second: object


@dataclass(frozen=True, slots=True)
class Scale:
    value: object

    def __post_init__(self):
        assert self.value > 0


TREE = [Pair(1, (2,)), {"b": 3, "a": Scale(4)}, OrderedDict(z=5), defaultdict(list, k=6), ()]


def test_round_trip():
    leaves, structure = flatten(TREE)
    rebuilt = unflatten(structure, leaves)
    assert leaves == [1, 2, 3, 4, 5, 6]
    assert repr(rebuilt) == repr(TREE)
    assert hash(structure) == hash(flatten(rebuilt)[1])


def test_a_dataclass_is_not_validated_again():
    assert tree_map(lambda leaf: -leaf, Scale(4)).value == -4


def test_dicts_are_matched_by_key():
    structure = flatten({"a": 0, "b": (0, 0)})[1]
    assert flatten_like(structure, {"b": [2, 3], "a": 1}, "tangents") == [1, 2, 3]
    assert flatten_like(structure, {"b": None, "a": 1}, "tangents") == [1, None, None]
    assert flatten_like(structure, 7, "axes", spread=True) == [7, 7, 7]


@pytest.mark.parametrize("other", [7, (1, 2), {"a": 1}, {"a": 1, "b": (2,)}])
def test_a_mismatch_is_reported(other):
    with pytest.raises(ValueError, match="tangents does not match"):
        flatten_like(flatten({"a": 0, "b": (0, 0)})[1], other, "tangents")
