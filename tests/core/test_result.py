import pytest

from prefect_gitea.result import total_cost


@pytest.mark.parametrize(
    ("costs", "total"), [([0.5, 0.25], 0.75), ([0.0], 0), ([0.5, None], None), ([], None)]
)
def test_a_total_is_known_only_if_every_cost_is(costs, total):
    assert total_cost(costs) == total
