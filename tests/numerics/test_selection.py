import pytest
import torch

from lfr.numerics.selection import largest_columns


@pytest.mark.parametrize("count", [1, 30, 300])
@pytest.mark.parametrize("levels", [3, 10**6])  # with many ties, and with hardly any
def test_it_picks_the_largest_values_once_each(count, levels):
    scores = torch.randint(levels, (70, 300), generator=torch.manual_seed(count)).float()
    scores[:, 5] = -torch.inf
    columns = largest_columns(scores, count)
    assert (columns.diff() > 0).all()
    assert torch.equal(scores.gather(1, columns).sort().values, scores.sort().values[:, -count:])
