import pytest

from stagetune.training.engine.world import World


@pytest.mark.parametrize("count", [0, 2, 7])
def test_map_does_each_item_once_and_keeps_the_order(count):
    items, shares, done = list(range(count)), [], []
    ranks = [World(rank=rank, size=3) for rank in range(3)]
    for world in ranks:
        world.gather = lambda own: shares.append(own) or [items] * 3
        world.map(lambda item: done.append(item) or -item, items)
    ranks[0].gather = lambda _: shares
    assert sorted(done) == items
    assert ranks[0].map(lambda item: -item, items) == [-item for item in items]
