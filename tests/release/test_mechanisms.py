from lfr.store import Store
from tests.helpers import TINY, run


def test_a_row_says_what_it_came_from_whatever_the_names(tmp_path):
    def identity(name, *overrides):
        return Store(run(tmp_path / name, *TINY, "attack=random", *overrides).out).rows()[0][
            "identity"
        ]

    def changed(override):
        other = identity(override, override)
        return {part for part in first if first[part] != other[part]}

    first = identity("first")
    assert changed("dataset.name=other") == set()
    assert changed("split_seed=1") == {"split", "flips"}
    assert changed("attack.rate=0.1") == {"attack", "flips"}
    assert changed("backbone.lr=0.1") == {"backbone"}
