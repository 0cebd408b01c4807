import pytest

from adaptation import InputError
from orchestrator.execution.resources import choose_share
from orchestrator.spec.sweep import Resources


@pytest.mark.parametrize(
    ("asked", "nodes", "expected"),
    [
        ({}, [(8, 0)], (1, 0, 8)),
        ({}, [(16, 1)], (4, 0.25, 4)),
        ({}, [(0, 0), (6, 2), (6, 2)], (1, 0.33, 12)),
        ({"cpu": 4}, [(8, 1)], (4, 0.5, 2)),
        ({"gpu": 0}, [(8, 1)], (1, 0, 8)),
        ({"gpu": 0.3}, [(8, 2)], (1, 0.3, 6)),
        ({"gpu": 0.25, "autoscale": True}, [(0, 0)], (1, 0.25, 64)),
    ],
)
def test_shares_follow_the_request_and_the_cluster(asked, nodes, expected):
    share = choose_share(Resources(**asked), nodes)
    assert (share.cpu, share.gpu, share.slots(nodes)) == expected


@pytest.mark.parametrize("asked", [{"cpu": 9}, {"gpu": 0.25}])
def test_a_request_that_fits_no_node_is_refused(asked):
    with pytest.raises(InputError, match="fits no node"):
        choose_share(Resources(**asked), [(8, 0), (8, 0)])
