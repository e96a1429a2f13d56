"""Which frames a span of time labels."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from faceshard.workers.annotate.spans import Clock, place_spans

FRAMES = 250


def placed(spans, fps=25, times=None, **columns):
    starts, ends = np.array(spans, float).T
    nothing = pa.nulls(len(spans))
    table = pa.table({"start_time": starts, "end_time": ends, "box": nothing, "person": nothing} | columns)
    numbers = np.arange(FRAMES)
    return place_spans(table, Clock(numbers, numbers / fps if times is None else times, FRAMES, fps))


def winners(placement):
    """Return the span that each frame takes its values from."""
    frames, spans = placement.pairs
    return {int(frames[at]): int(spans[at]) for at in np.argsort(placement.ranks[spans])}


@given(
    st.sets(st.integers(1, FRAMES - 1), min_size=4, max_size=30),
    st.sampled_from([24000 / 1001, 25, 30000 / 1001, 30, 60000 / 1001]),
    st.sampled_from([2, 3, 6]),
    st.sampled_from([3, 9]),
)
def test_rounded_times_label_the_frames_they_were_taken_from(cuts, fps, places, stored_places):
    edges = list(pairwise([0, *sorted({1, *cuts}), FRAMES]))
    times = (np.arange(FRAMES) / fps).round(stored_places)
    found = placed(
        [(round(first / fps, places), round(end / fps, places)) for first, end in edges], fps, times
    )
    assert winners(found) == {frame: span for span, edge in enumerate(edges) for frame in range(*edge)}
    assert found.overrun.frames == 0


def test_an_event_between_two_frames_goes_to_the_one_on_screen():
    found = winners(placed([(0, 0.41), (0.41, 0.43), (0.43, 1)]))
    assert [found[frame] for frame in (9, 10, 11)] == [0, 1, 2]
    found = winners(placed([(step / 100, (step + 1) / 100) for step in range(20)]))
    assert found == {frame: 4 * frame for frame in range(5)}


def test_overlapping_spans_give_each_frame_once_for_each_kind_of_value():
    found = placed([(step / 10_000, 10 - step / 10_000) for step in range(1000)])
    assert len(found.pairs.labels) <= FRAMES + 1000
    assert (len(set(found.pairs.targets)), len(set(found.pairs.labels))) == (FRAMES, 1000)
    for columns in ({"valence": [0.5, None], "au1": [None, 1]}, {"person": ["left", "right"]}):
        assert np.bincount(placed([(0, 1), (0.2, 0.4)], **columns).pairs.labels).tolist() == [25, 5]


@pytest.mark.parametrize(
    ("spans", "overrun"), [([(0, 10)], (0, 25)), ([(9, 10.4)], (10, 25)), ([(0, 1), (10, 10.4)], (10, 0))]
)
def test_how_far_spans_reach_past_the_end(spans, overrun):
    assert placed(spans).overrun == overrun
