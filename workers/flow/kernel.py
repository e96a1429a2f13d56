# mypy: disable-error-code="untyped-decorator"
"""The inner loops of Farneback's method, sixteen pixels at a time.

Arrays are bare pointers that `farneback.py` sizes. Each row is `stride` long, a multiple of
`LANES`, and what lies past `width` in it is finite and unused. An expansion is [height, 5, stride]:
the terms in x, y, xx, yy and xy of the quadratic that fits around each pixel. It has a spare row above
and below.
"""

from typing import Any

import numba

from faceshard.workers.flow import LANES
from faceshard.workers.flow.lanes import (
    anywhere,
    at,
    fma,
    gather,
    lane_numbers,
    larger,
    load,
    magnitude,
    spread,
    store,
    where,
    whole,
    with_next_fourteen,
    with_next_two,
)

Array = Any
Lanes = Any
# With these options the code has no way to raise, so none of it calls back into Python.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "forceinline": True}
_UNWRAPPED: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}  # quicker to compile
inlined = numba.njit(**OPTIONS, **_UNWRAPPED)


@inlined
def _extend(rows: Array, count: int, pitch: int, width: int, reach: int) -> None:
    """Repeat each row's first and last value for at least `reach` places."""
    for row in range(count):
        start = row * pitch
        for x in range(0, reach, LANES):
            store(rows, start - LANES - x, rows[start])
            store(rows, start + width + x, rows[start + width - 1])


def expand(
    picture: Array, out: Array, rows: Array, taps: Array, width: int, height: int, stride: int, radius: int
) -> None:
    """Fit a quadratic around each pixel, and store each term as its share of the mean over two frames.

    `taps` is [radius + 1, 3], and holds half of the filters for the mean, the slope and the curvature.
    """
    pitch = stride + 2 * LANES
    rows = at(rows, LANES)
    for y in range(height):
        for x in range(0, width, LANES):
            centre = load(picture, y * stride + x)
            mean, slope, curve = centre * taps[0], spread(0), spread(0)
            for k in range(1, radius + 1):
                before = load(picture, max(y - k, 0) * stride + x)
                after = load(picture, min(y + k, height - 1) * stride + x)
                mean = fma(after + before, taps[3 * k], mean)
                slope = fma(after - before, taps[3 * k + 1], slope)
                # The filter sums to 0. Taking out the centre first keeps float32 from cancelling.
                curve = fma(fma(centre, -2, after + before), taps[3 * k + 2], curve)
            store(rows, x, mean)
            store(rows, pitch + x, slope)
            store(rows, 2 * pitch + x, curve)
        _extend(rows, 3, pitch, width, radius)
        for x in range(0, width, LANES):
            means, slopes, curves = at(rows, x), at(rows, pitch + x), at(rows, 2 * pitch + x)
            centre, by, ayy = load(means, 0), load(slopes, 0) * taps[0], load(curves, 0) * taps[0]
            bx = axx = axy = spread(0)
            for k in range(1, radius + 1):
                before, after = load(means, -k), load(means, k)
                bx = fma(after - before, taps[3 * k + 1], bx)
                axx = fma(fma(centre, -2, after + before), taps[3 * k + 2], axx)
                before, after = load(slopes, -k), load(slopes, k)
                by = fma(after + before, taps[3 * k], by)
                axy = fma(after - before, taps[3 * k + 1], axy)
                ayy = fma(load(curves, k) + load(curves, -k), taps[3 * k], ayy)
            _put(at(out, 5 * y * stride + x), stride, (bx * 0.5, by * 0.5, axx * 0.5, ayy * 0.5, axy * 0.25))


@inlined
def _get(array: Array, pitch: int) -> Any:
    return (
        load(array, 0),
        load(array, pitch),
        load(array, 2 * pitch),
        load(array, 3 * pitch),
        load(array, 4 * pitch),
    )


@inlined
def _put(array: Array, pitch: int, five: Any) -> None:
    store(array, 0, five[0])
    store(array, pitch, five[1])
    store(array, 2 * pitch, five[2])
    store(array, 3 * pitch, five[3])
    store(array, 4 * pitch, five[4])


@inlined
def _add(five: Any, weight: Lanes, array: Array, pitch: int) -> Any:
    """Return `five` plus `weight` times the same place in five rows."""
    return (
        fma(load(array, 0), weight, five[0]),
        fma(load(array, pitch), weight, five[1]),
        fma(load(array, 2 * pitch), weight, five[2]),
        fma(load(array, 3 * pitch), weight, five[3]),
        fma(load(array, 4 * pitch), weight, five[4]),
    )


@inlined
def _nearest(value: float) -> int:
    return int(value + (0.5 if value > 0 else -0.5))


@inlined
def _sample(
    terms: Array, spare: Array, stride: int, x: int, to_x: Lanes, to_y: Lanes, inside: Lanes, guess: Any
) -> Any:
    """Sample the five terms bilinearly at each lane's own point. Lanes that are not `inside` get 0.

    Flow is smooth, so nearly always every lane lands within a pixel of `guess`, which is a shift
    in x and a row. Nine loads then serve all of them.
    """
    shift, row = guess
    zero, one = spread(0), where(inside, 1, 0)
    five = (zero, zero, zero, zero, zero)
    if not anywhere(inside):
        return five
    off_x, off_y = where(inside, to_x - (lane_numbers() + (x + shift)), 0), where(inside, to_y - row, 0)
    if not anywhere(larger(magnitude(off_x), magnitude(off_y)) >= 1):
        across = larger(0 - off_x, 0), one - magnitude(off_x), larger(off_x, 0)
        down = larger(0 - off_y, 0), 1 - magnitude(off_y), larger(off_y, 0)
        for j in range(3):
            start = at(terms, 5 * (row + j - 1) * stride + x + shift)
            five = _add(five, down[j] * across[0], at(start, -1), stride)
            five = _add(five, down[j] * across[1], start, stride)
            five = _add(five, down[j] * across[2], at(start, 1), stride)
        return five
    to_x, to_y = where(inside, to_x, 0), where(inside, to_y, 0)
    left, top = whole(to_x), whole(to_y)
    for corner in range(4):
        right, low = corner & 1, corner >> 1
        for term in range(5):
            plane = at(terms, (5 * low + term) * stride + right)
            store(spare, term * LANES, gather(plane, left, top, 5 * stride))
        weight = (one - magnitude(to_y - top - low)) * (1 - magnitude(to_x - left - right))
        five = _add(five, where(inside, weight, 0), spare, LANES)
    return five


@inlined
def _equations(
    old: Array, new: Array, dx: Lanes, dy: Lanes, weight: Lanes, spare: Array,
    x: int, y: int, width: int, height: int, stride: int, guess: Any,
) -> Any:  # fmt: skip
    """Return each pixel's normal equations for its motion, given the flow so far."""
    own = lane_numbers() + x
    to_x, to_y = own + dx, dy + y
    inside = (to_x >= 0) & (to_x < width - 1) & (to_y >= 0) & (to_y < height - 1) & (own < width)
    there = _sample(new, spare, stride, x, to_x, to_y, inside, guess)
    here = _get(at(old, 5 * y * stride + x), stride)
    axx = (here[2] + where(inside, there[2], here[2])) * weight
    ayy = (here[3] + where(inside, there[3], here[3])) * weight
    axy = (here[4] + where(inside, there[4], here[4])) * weight
    bx = fma(axx, dx, fma(axy, dy, (here[0] - there[0]) * weight))
    by = fma(ayy, dy, fma(axy, dx, (here[1] - there[1]) * weight))
    gxx, gyy, gxy = fma(axx, axx, axy * axy), fma(ayy, ayy, axy * axy), (axx + ayy) * axy
    return gxx, gyy, gxy, fma(axx, bx, axy * by), fma(ayy, by, axy * bx)


@inlined
def _solve(sums: Array, pitch: int, taps: Array, count: int, flow: Array, plane: int, width: int) -> None:
    """Solve for a row of flow, summing the window by `taps`: [count, 2] offsets in `sums` and weights.

    A `count` of 0 stands for the usual box of 15, which is summed in registers.
    """
    zero = spread(0)
    for x in range(0, width, LANES):
        if count:
            five = (zero, zero, zero, zero, zero)
            for tap in range(count):
                five = _add(five, spread(taps[2 * tap + 1]), at(sums, x + int(taps[2 * tap])), pitch)
        else:
            left, right = _get(at(sums, x - 7), pitch), _get(at(sums, x - 7 + LANES), pitch)
            five = (
                with_next_fourteen(left[0], right[0]) * taps[1],
                with_next_fourteen(left[1], right[1]) * taps[1],
                with_next_fourteen(left[2], right[2]) * taps[1],
                with_next_fourteen(left[3], right[3]) * taps[1],
                with_next_fourteen(left[4], right[4]) * taps[1],
            )
        gxx, gyy, gxy, hx, hy = five
        # Along a straight edge the determinant is rounding noise, which must not be divided by.
        inverse = 1 / (larger(fma(gxx, gyy, gxy * gxy * -1), gxx * gyy * 1e-6) + 1e-3)
        dx, dy = (gyy * hx - gxy * hy) * inverse, (gxx * hy - gxy * hx) * inverse
        # In still regions flow would decay into denormal numbers, which are a hundred times slower.
        store(flow, x, where(magnitude(dx) < 1e-15, 0, dx))
        store(flow, plane + x, where(magnitude(dy) < 1e-15, 0, dy))


def refine(
    old: Array, new: Array, flow: Array, trust: Array, ring: Array, sums: Array, taps: Array, gain: Any,
    width: int, height: int, stride: int, pitch: int, side: int, count: int, iterations: int, gaussian: int,
) -> None:  # fmt: skip
    """Multiply `flow` [2, height, stride] by `gain`, and then improve it in place.

    Rows of equations stream through `ring` [side + 3, 5 * stride], so that they stay in the cache.
    `sums` [10, pitch] takes their sums down the window, and then those of three neighbours.

    A box's sum is that of this lap of the ring plus a tail of the lap before. A running sum would
    subtract, and in float32 a strong edge would then leave a trace on everything below it.
    """
    reach, size, margin = side // 2, 5 * stride, (pitch - stride) // 2
    lap, spare, sums = at(ring, (side + 1) * size), at(ring, (side + 2) * size), at(sums, margin)
    count = 0 if side == 15 and not gaussian else count
    for _ in range(iterations):
        slot = before = 0
        for step in range(height + 2 * reach):
            y = max(step - reach, 0)
            for x in range(0, width, LANES):
                if step == 0 or 0 < y < height:
                    dx, dy = load(flow, y * stride + x) * gain, load(flow, (height + y) * stride + x) * gain
                    middle = at(flow, y * stride + min(x + LANES // 2, width - 1))
                    guess = _nearest(middle[0] * gain), y + _nearest(middle[height * stride] * gain)
                    weight = load(trust, x) * trust[stride + y]
                    five = _equations(old, new, dx, dy, weight, spare, x, y, width, height, stride, guess)
                else:  # the window hangs over the edge
                    five = _get(at(ring, before * size + 5 * x), LANES)
                _put(at(ring, slot * size + 5 * x), LANES, five)
                five = _add(five, spread(slot > 0), at(lap, 5 * x), LANES)
                _put(at(lap, 5 * x), LANES, five)
                _put(at(sums, x), pitch, _add(five, spread(1), at(ring, (slot + 1) * size + 5 * x), LANES))
            if gaussian:
                _weigh_down(ring, slot, side, taps, sums, stride, pitch)
            elif slot == side - 1:
                for place in range(slot * size - LANES, size - LANES, -LANES):
                    store(ring, place, load(ring, place) + load(ring, place + size))
            if step >= 2 * reach:
                _extend(sums, 5, pitch, width, reach)
                if count and not gaussian:
                    for x in range(-margin, 5 * pitch - margin, LANES):
                        store(sums, 5 * pitch + x, with_next_two(load(sums, x), load(sums, x + LANES)))
                row = at(flow, (step - 2 * reach) * stride)
                _solve(sums, pitch, taps, count, row, height * stride, width)
            before, slot = slot, 0 if slot == side - 1 else slot + 1
        gain = numba.float32(1)


@inlined
def _weigh_down(ring: Array, slot: int, side: int, taps: Array, sums: Array, stride: int, pitch: int) -> None:
    zero = spread(0)
    for x in range(0, stride, LANES):
        five, row = (zero, zero, zero, zero, zero), slot
        for tap in range(side):
            five = _add(five, spread(taps[2 * tap + 1]), at(ring, 5 * (row * stride + x)), LANES)
            row = (row or side) - 1
        _put(at(sums, x), pitch, five)
