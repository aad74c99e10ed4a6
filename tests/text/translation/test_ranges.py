import itertools

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from stagetune.training.text.translation.buckets import assign, cut, plan_shapes

quick = settings(max_examples=60, derandomize=True, deadline=None, database=None)


def slots(lengths, ends):
    return sum(min(end for end in ends if end >= length) for length in lengths)


@quick
@given(st.lists(st.integers(1, 12), min_size=1, max_size=25), st.sampled_from([0, 0.03, 0.15, 0.4]))
def test_the_ranges_are_the_fewest_that_will_do_and_waste_the_least(lengths, allowed):
    ends = cut(np.array(lengths), allowed).tolist()
    *others, longest = sorted(set(lengths))

    def least(count):
        return min(slots(lengths, [*inner, longest]) for inner in itertools.combinations(others, count - 1))

    assert slots(lengths, ends) == least(len(ends))
    assert slots(lengths, ends) * (1 - allowed) <= sum(lengths)
    assert len(ends) == 1 or least(len(ends) - 1) * (1 - allowed) > sum(lengths)


@quick
@given(st.lists(st.tuples(st.integers(2, 40), st.integers(2, 40)), min_size=1, max_size=80), st.integers(1, 10))
def test_every_pair_fits_its_bucket_and_no_bucket_is_empty(pairs, thin):
    lengths = np.array(pairs)
    shapes = plan_shapes(lengths, thin)
    homes = assign(lengths, shapes)
    assert (lengths <= shapes[homes]).all()
    assert set(homes) == set(range(len(shapes)))
    assert len(shapes) <= max(1, len(pairs) // thin)


def test_a_thin_bucket_joins_the_neighbour_that_costs_least():
    lengths = np.array([(5, 5)] * 100 + [(20, 20)] * 100 + [(17, 16)] * 3 + [(12, 5)] * 90)
    assert plan_shapes(lengths, thin=10).tolist() == [[5, 5], [12, 5], [20, 20]]


def test_a_held_out_pair_that_fits_nowhere_goes_with_the_largest():
    assert assign(np.array([(30, 2), (4, 4)]), np.array([(5, 5), (20, 20), (9, 9)])).tolist() == [1, 0]
