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
    first_lane,
    fma,
    lane_numbers,
    larger,
    load,
    magnitude,
    one_back,
    six_back,
    spread,
    store,
    three_back,
    twelve_back,
    two_back,
    where,
)

Array = Any
Lanes = Any
_ROUNDER = 1.5 * 2**23  # in a float32 of this size, there is no room for a fraction
_DAMPING = 1e-3  # OpenCV adds this to the determinant of a window's mean
# With these options the code has no way to raise, so none of it calls back into Python.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False, "forceinline": True}
_UNWRAPPED: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}  # quicker to compile
inlined = numba.njit(**OPTIONS, **_UNWRAPPED)


@inlined
def _extend(rows: Array, count: int, pitch: int, width: int, reach: int) -> None:
    """Repeat each row's first and last value for at least `reach` places."""
    for x in range(0, reach, LANES):
        for row in range(count):
            start = row * pitch
            store(rows, start - LANES - x, rows[start])
            store(rows, start + width + x, rows[start + width - 1])


def expand(
    picture: Array, out: Array, rows: Array, taps: Array, width: int, height: int, stride: int, radius: int
) -> None:
    """Fit a quadratic around each pixel, and store each term as its share of the mean over two frames.

    `taps` is [radius + 1, 3], and holds half of the filters for the mean, the slope and the curvature.
    """
    if radius == 5:  # the usual one, for which the loops are unrolled
        _expand(picture, out, at(rows, LANES), taps, width, height, stride, 5)
    else:
        _expand(picture, out, at(rows, LANES), taps, width, height, stride, radius)


@inlined
def _expand(
    picture: Array, out: Array, rows: Array, taps: Array, width: int, height: int, stride: int, radius: int
) -> None:
    pitch = stride + 2 * LANES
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
def rounded(value: Lanes) -> Lanes:
    return value + _ROUNDER - _ROUNDER


@inlined
def _aim(flow: Array, plane: int, aims: Array, y: int, width: int, height: int) -> None:
    """Note for each vector of a row whether it points inside the picture, and its flow, whole and exact.

    The flow is taken back out of the position, so that it is rounded as in OpenCV.
    """
    for x in range(0, width, LANES):
        dx, dy, own = load(flow, x), load(flow, plane + x), lane_numbers() + x
        to_x, to_y = own + dx, dy + y
        inside = (to_x >= 0) & (to_x < width - 1) & (to_y >= 0) & (to_y < height - 1) & (own < width)
        right, low = where(inside, rounded(dx), 0), where(inside, rounded(dy), 0)
        _put(at(aims, 5 * x), LANES, (where(inside, 1, 0), right, low, to_x - own, to_y - y))


@inlined
def _sample(terms: Array, stride: int, aim: Array, lane: int) -> Any:
    """Sample the five terms bilinearly where a vector's flow points. A pixel that points outside gets 0.

    Flow is smooth, so nearly always a whole vector lands within a pixel of where its middle `lane` does,
    and six or nine loads serve it. Any other lanes get further rounds.
    """
    zero = spread(0)
    five, waiting = (zero, zero, zero, zero, zero), load(aim, 0) >= 1
    while True:
        right, low = aim[LANES + lane], aim[2 * LANES + lane]
        off_x, off_y = load(aim, 3 * LANES) - right, load(aim, 4 * LANES) - low
        served = waiting & (larger(magnitude(off_x), magnitude(off_y)) < 1)
        across = larger(0 - off_x, 0), 1 - magnitude(off_x), larger(off_x, 0)
        down = larger(0 - off_y, 0), 1 - magnitude(off_y), larger(off_y, 0)
        for j in range(3):
            if j == 1 or anywhere(served & (zero < down[j])):
                start = at(terms, 5 * (int(low) + j - 1) * stride + int(right))
                five = _add(five, where(served, down[j] * across[0], 0), at(start, -1), stride)
                five = _add(five, where(served, down[j] * across[1], 0), start, stride)
                five = _add(five, where(served, down[j] * across[2], 0), at(start, 1), stride)
        waiting = waiting ^ served
        if not anywhere(waiting):
            return five
        lane = first_lane(waiting)


@inlined
def _equations(here: Any, there: Any, inside: Lanes, dx: Lanes, dy: Lanes, weight: Lanes) -> Any:
    """Return each pixel's normal equations for its motion, given the flow so far."""
    axx = (here[2] + where(inside, there[2], here[2])) * weight
    ayy = (here[3] + where(inside, there[3], here[3])) * weight
    axy = (here[4] + where(inside, there[4], here[4])) * weight
    bx = fma(axx, dx, fma(axy, dy, (here[0] - there[0]) * weight))
    by = fma(ayy, dy, fma(axy, dx, (here[1] - there[1]) * weight))
    gxx, gyy, gxy = fma(axx, axx, axy * axy), fma(ayy, ayy, axy * axy), (axx + ayy) * axy
    return gxx, gyy, gxy, fma(axx, bx, axy * by), fma(ayy, by, axy * bx)


@inlined
def _solve(five: Any, damping: float, flow: Array, plane: int) -> None:
    """Store the flow that fits the equations summed over a window."""
    gxx, gyy, gxy, hx, hy = five
    # Along a straight edge the determinant is rounding noise, which must not be divided by.
    inverse = 1 / (larger(fma(gxx, gyy, gxy * gxy * -1), gxx * gyy * 1e-6) + damping)
    dx, dy = (gyy * hx - gxy * hy) * inverse, (gxx * hy - gxy * hx) * inverse
    # In still regions flow would decay into denormal numbers, which are a hundred times slower.
    store(flow, 0, where(magnitude(dx) < 1e-15, 0, dx))
    store(flow, plane, where(magnitude(dy) < 1e-15, 0, dy))


@inlined
def _solve_row(sums: Array, pitch: int, taps: Array, count: int, flow: Array, plane: int, width: int) -> None:
    """Solve for a row of flow, summing the window by `taps`: [count, 2] offsets in `sums` and weights."""
    zero = spread(0)
    for x in range(0, width, LANES):
        five = (zero, zero, zero, zero, zero)
        for tap in range(count):
            five = _add(five, spread(taps[2 * tap + 1]), at(sums, x + int(taps[2 * tap])), pitch)
        _solve(five, _DAMPING, at(flow, x), plane)


@inlined
def _slide(before: Any, ones: Lanes) -> Any:
    """Return the sums of the 1, 3, 6 and 15 values that end in each lane, given those of the lanes before."""
    threes = ones + one_back(before[0], ones) + two_back(before[0], ones)
    sixes = threes + three_back(before[1], threes)
    return ones, threes, sixes, sixes + six_back(before[2], sixes) + twelve_back(before[1], threes)


@inlined
def _solve_usual_row(sums: Array, pitch: int, flow: Array, plane: int, width: int) -> None:
    """Solve for a row of flow with the usual box of 15, which is summed in registers."""
    zero = spread(0)
    a = b = c = d = e = (zero, zero, zero, zero)
    for x in range(-LANES, width, LANES):
        five = _get(at(sums, x + 7), pitch)
        a, b, c = _slide(a, five[0]), _slide(b, five[1]), _slide(c, five[2])
        d, e = _slide(d, five[3]), _slide(e, five[4])
        if x >= 0:
            _solve((a[3], b[3], c[3], d[3], e[3]), _DAMPING * 15**4, at(flow, x), plane)


@inlined
def _enter(five: Any, ring: Array, slot: int, size: int, lap: Array, sums: Array, pitch: int) -> None:
    """Put equations into the ring, and store their sum with those of the rows before in the box."""
    _put(at(ring, slot * size), LANES, five)
    five = _add(five, spread(slot > 0), lap, LANES)
    _put(lap, LANES, five)
    _put(sums, pitch, _add(five, spread(1), at(ring, (slot + 1) * size), LANES))


def refine(
    old: Array, new: Array, flow: Array, trust: Array, ring: Array, sums: Array, taps: Array,
    width: int, height: int, stride: int, plane: int,
    pitch: int, side: int, count: int, iterations: int, gaussian: int,
) -> None:  # fmt: skip
    """Improve `flow` in place. Its y lies `plane` after its x.

    Rows of equations stream through `ring` [side + 3, 5 * stride], so that they stay in the cache. Its last
    rows pass values between the steps, which are separate loops so that the CPU can overlap their turns.
    `sums` [10, pitch] takes their sums down the window, and then those of three neighbours.
    A `count` of 0 stands for the usual window.

    A box's sum is that of this lap of the ring plus a tail of the lap before. A running sum would
    subtract, and in float32 a strong edge would then leave a trace on everything below it.
    """
    reach, size, margin = side // 2, 5 * stride, (pitch - stride) // 2
    lap, aims, sums = at(ring, (side + 1) * size), at(ring, (side + 2) * size), at(sums, margin)
    for _ in range(iterations):
        slot = 0
        for step in range(height + 2 * reach + 1):
            y = max(step - reach, 0)
            row, is_new = at(flow, y * stride), step == 0 or 0 < y < height
            if is_new:  # otherwise the window hangs over the edge, and the last row is repeated
                _aim(row, plane, aims, y, width, height)
            if step > 2 * reach:
                solved = at(flow, (step - 1 - 2 * reach) * stride)
                if count:
                    _solve_row(sums, pitch, taps, count, solved, plane, width)
                else:
                    _solve_usual_row(sums, pitch, solved, plane, width)
            if is_new:
                for x in range(0, width, LANES):
                    there = _sample(
                        at(new, y * size + x), stride, at(aims, 5 * x), min(width - x, LANES) >> 1
                    )
                    here = _get(at(old, y * size + x), stride)
                    weight, inside = load(trust, x) * trust[stride + y], load(aims, 5 * x) >= 1
                    five = _equations(here, there, inside, load(row, x), load(row, plane + x), weight)
                    _enter(five, at(ring, 5 * x), slot, size, at(lap, 5 * x), at(sums, x), pitch)
            else:
                for x in range(0, width, LANES):
                    five = _get(at(ring, ((slot or side) - 1) * size + 5 * x), LANES)
                    _enter(five, at(ring, 5 * x), slot, size, at(lap, 5 * x), at(sums, x), pitch)
            if gaussian:
                _weigh_down(ring, slot, side, taps, sums, stride, pitch)
            elif slot == side - 1:
                for x in range(0, size, 5 * LANES):
                    five = _get(at(ring, slot * size + x), LANES)
                    for place in range((slot - 1) * size + x, size - 1, -size):
                        five = _add(five, spread(1), at(ring, place), LANES)
                        _put(at(ring, place), LANES, five)
            if step >= 2 * reach:
                _extend(sums, 5, pitch, width, reach)
                if count and not gaussian:
                    for x in range(-margin, 5 * pitch - margin, LANES):
                        store(sums, 5 * pitch + x, load(sums, x) + load(sums, x + 1) + load(sums, x + 2))
            slot = 0 if slot == side - 1 else slot + 1


@inlined
def _weigh_down(ring: Array, slot: int, side: int, taps: Array, sums: Array, stride: int, pitch: int) -> None:
    zero = spread(0)
    for x in range(0, stride, LANES):
        five, row = (zero, zero, zero, zero, zero), slot
        for tap in range(side):
            five = _add(five, spread(taps[2 * tap + 1]), at(ring, 5 * (row * stride + x)), LANES)
            row = (row or side) - 1
        _put(at(sums, x), pitch, five)
