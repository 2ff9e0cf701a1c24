"""The sum over a decoder's steps, from a few of them, against the sum over all."""

from functools import cache

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnxflops._count.language.steps import knots, summed

SHAPES = {
    "grows": lambda t, window: 3 * t + 7,
    "a window fills": lambda t, window: 3 * min(t, window) + 7,
    "a mask appears": lambda t, window: t + 50 * (t >= window),
    "every so often": lambda t, window: t // window + 9 * (t % window == 0),
}


@given(
    st.lists(st.tuples(st.sampled_from(list(SHAPES)), st.integers(2, 90)), min_size=1, max_size=3),
    st.integers(1, 60),
    st.integers(0, 150),
)
def test_the_sum_is_that_of_every_step(layers, first, more):
    def figures(context):
        return {index: SHAPES[shape](context, window) for index, (shape, window) in enumerate(layers)}

    every = [figures(context) for context in range(first, first + more + 1)]
    total = summed(figures, knots(figures, first, first + more))
    assert dict(total) == {index: sum(step[index] for step in every) for index in range(len(layers))}


@pytest.mark.parametrize(("shape", "most"), [("grows", 4), ("a window fills", 7)])
def test_a_million_steps_take_a_few_looks(shape, most):
    figures = cache(lambda context: {"macs": SHAPES[shape](context, 4096)})
    knots(figures, 10, 10**6)
    assert figures.cache_info().currsize <= most


def test_a_sorts_jumps_cost_few_steps():
    asked = set()

    def figures(context):
        asked.add(context)
        return {"comparisons": (context + 1) * context.bit_length()}

    total = summed(figures, knots(figures, 1000, 10_000))["comparisons"]
    assert len(asked) <= 8 * 4  # for the four powers of two between
    assert total == sum(figures(context)["comparisons"] for context in range(1000, 10_001))
