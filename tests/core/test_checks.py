import numpy as np
import pytest
from probes import SPEC, decisions, endings, step

from sandlot.core.checks import check_steps
from sandlot.core.errors import NonFiniteError, WorldError


def check(news):
    check_steps({"Fox": news}, {"Fox": SPEC}, 12)


@pytest.mark.parametrize(
    ("news", "message"),
    [
        (
            step(decisions([4, 7], obs=[0, np.nan])),
            "'obs' holds nan at index 0, for agent 7 of Fox .* step 12",
        ),
        (step(ending=endings([3], obs=np.inf)), "holds inf at index 0, for agent 3"),
        (step(decisions([4, 7], reward=[-np.inf, 0])), "reward is -inf for agent 4"),
        (step(decisions([4, 7], group_reward=[0, np.nan])), "group reward is nan for agent 7"),
    ],
)
def test_a_value_that_is_not_finite_is_traced_to_its_source(news, message):
    with pytest.raises(NonFiniteError, match=message):
        check(news)


def test_a_branch_with_no_choice_is_refused_at_a_decision_but_not_at_an_ending():
    masks = [[1, 0, 0, 0, 1], [1, 1, 1, 0, 0]]
    check(step(ending=endings([0, 5], mask=masks)))
    with pytest.raises(WorldError, match="branch 1 is masked for agent 5"):
        check(step(decisions([0, 5], mask=masks)))
