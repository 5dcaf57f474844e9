import pytest

from sandlot.core.masks import read_mask
from sandlot.core.queries import read_query
from sandlot.core.specs import BehaviorSpec


@pytest.mark.parametrize("mask", [[0, 1, 1, 0], (0, 1, 1, 0), ([0, 1], [1, 0]), [[0, 1], [1, 0]]])
def test_every_form_of_one_mask_means_the_same(mask):
    assert read_mask(mask, (2, 2)).tolist() == [False, True, True, False]


def test_a_query_takes_an_array_for_each_branch():
    spec = BehaviorSpec.of(1, branches=(2, 3))
    assert read_query(spec, [0], ([1, 0], [0, 1, 1]))[1].tolist() == [[1, 0, 0, 1, 1]]
    batch = ([[1, 0], [0, 1]], [[0, 1, 1], [1, 0, 0]])
    assert read_query(spec, [[0], [0]], batch)[1].tolist() == [[1, 0, 0, 1, 1], [0, 1, 1, 0, 0]]
