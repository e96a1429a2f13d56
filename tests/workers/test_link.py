"""Actors' links to a real server, whose functions and whose clock the tests control."""

import math
import os
import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from faceshard.workers.inference import link, server
from faceshard.workers.inference.link import Address, Kind, Link
from faceshard.workers.inference.server import Server
from tests.helpers import wait_until

SHAPE, SIZES = (8, 8, 3), (1, 8, 32)
KIND = Kind("sum", SHAPE)


@pytest.fixture
def clock(monkeypatch):
    """Time passes only when a function says so."""
    clock = SimpleNamespace(now=0.0, sleep=link.time.sleep)
    clock.perf_counter = lambda: clock.now
    for module in (link, server):
        monkeypatch.setattr(module, "time", clock)
    return clock


@pytest.fixture
def exits():
    with ExitStack() as stack:
        yield stack


def serving(exits, function, address=None, most_kinds=4):
    address = address or Address(secrets.token_hex(8), 1)
    card = Server({"sum": function}, SIZES, most_kinds, address)
    card.served = exits.enter_context(ThreadPoolExecutor(1)).submit(card.serve)
    exits.callback(card.close)
    return card, address


def linked(exits, address):
    return exits.enter_context(closing(Link(address)))


def sums(pictures, times=1):
    return [int(each.sum()) * times for each in pictures]


def taking(clock, seconds, batches=None):
    def function(pictures, **options):
        clock.now += seconds
        if batches is not None:
            batches.append(len(pictures))
        return sums(pictures, **options)

    return function


def pictures(count, seed=0, shape=SHAPE):
    return np.random.default_rng(seed).integers(0, 256, (count, *shape), np.uint8)


@settings(max_examples=10, deadline=None)
@given(st.lists(st.integers(1, 40), min_size=1, max_size=8))
def test_every_actor_gets_the_results_of_its_own_pictures(counts):
    with ExitStack() as exits:
        _, address = serving(exits, sums)
        links, batches = [linked(exits, address) for _ in counts], [*map(pictures, counts, range(8))]
        with ThreadPoolExecutor(8) as actors:
            found = list(actors.map(lambda each, some: each.insist("sum", some), links, batches))
    assert found == [*map(sums, batches)]


def test_calls_of_any_size_follow_each_other_and_leave_no_descriptor(exits):
    cards, before = linked(exits, serving(exits, sums)[1]), len(os.listdir("/proc/self/fd"))
    for seed, count in enumerate([3, 1, *range(4, 40), 2]):
        assert cards.insist("sum", pictures(count, seed)) == sums(pictures(count, seed))
    assert len(os.listdir("/proc/self/fd")) <= before + 5


@settings(max_examples=20, deadline=None)
@given(st.permutations(range(6)), st.integers(0, 6))
def test_calls_that_were_begun_may_be_answered_in_any_order_or_never(order, answered):
    with ExitStack() as exits:
        card, address = serving(exits, sums)
        card._takes, cards = lambda *_: True, linked(exits, address)
        cards._accounts[KIND].picture_seconds, cards._accounts[KIND].balance = 100, 100
        for turn in (0, 10):
            answers = [cards.begin("sum", pytest.fail, pictures(3, turn + seed)) for seed in range(6)]
            for seed in order[:answered]:
                assert answers[seed]() == sums(pictures(3, turn + seed))


def test_a_call_that_fills_a_batch_is_run_where_it_lies(exits):
    _, address = serving(exits, lambda some: [np.asarray(some).flags.owndata] * len(some))
    assert linked(exits, address).insist("sum", pictures(32)) == [False] * 32


def test_waiting_calls_share_a_batch_with_those_of_their_shape(exits):
    batches, release = [], threading.Event()

    def function(some):
        batches.append(len(some))
        release.wait()
        return sums(some)

    card, address = serving(exits, function)
    exits.callback(release.set)
    actors, calls = ThreadPoolExecutor(6), []
    for number, some in enumerate([*map(pictures, (1, 20, 20, 12, 3)), pictures(2, shape=(4, 4, 3))]):
        calls.append((some, actors.submit(linked(exits, address).insist, "sum", some)))
        wait_until(lambda n=number: batches and sum(len(each.calls) for each in [*card._waiting]) == n)
    release.set()
    assert all(call.result() == sums(some) for some, call in calls)
    assert batches == [1, 32, 23, 2]


@pytest.mark.parametrize(("card_seconds", "on_cpu"), [(0.5, 2), (60, 10)])
def test_a_call_goes_to_a_card_once_that_is_planned_and_only_if_quicker(exits, clock, card_seconds, on_cpu):
    on_card, may_plan = taking(clock, card_seconds), threading.Event()  # planning moves the actor's clock too
    card, address = serving(exits, lambda *some, **options: may_plan.wait() and on_card(*some, **options))
    exits.callback(may_plan.set)
    local, cards = [], linked(exits, address)
    shared = cards.shared("sum", taking(clock, 50, local))
    for seed in range(10):
        assert shared(pictures(2, seed), times=3) == sums(pictures(2, seed), 3)
        if seed == 1:
            may_plan.set()
            wait_until(lambda: any(plan.seconds for plan in card._plans.values()))
    assert len(local) == on_cpu
    assert cards.seconds["spared"] >= 50 * (10 - on_cpu)


def test_a_queue_forms_only_for_calls_that_gain_much(exits, clock):
    card = exits.enter_context(closing(Server({"sum": sums}, SIZES, 4, Address(secrets.token_hex(8), 1))))
    card._plans[KIND].seconds = {1: 0.002, 8: 0.003, 32: 0.005}

    def fill(cpu_seconds):
        while card._takes(KIND, 32, cpu_seconds):
            card._queued(KIND, pictures(32))
        return len(card._waiting)

    assert [fill(seconds) for seconds in (0.004, 0.006, 0.05, 1.4)] == [0, 1, 3, 16]
    assert not card._takes(Kind("another", SHAPE), 1, math.inf)


def test_shapes_in_use_keep_their_sessions(exits, clock):
    card = exits.enter_context(closing(Server({"sum": sums}, SIZES, 2, Address(secrets.token_hex(8), 1))))
    exits.enter_context(card._changed)
    kinds = [Kind("sum", (side, side, 3)) for side in (8, 16, 24, 32)]
    for kind, cpu_seconds in zip(kinds, (3, 1, 3, 3), strict=True):
        assert not card._takes(kind, 1, cpu_seconds)
    assert card._planned == {kinds[0], kinds[2]}
    clock.now += 100
    for kind in (kinds[0], kinds[3]):
        card._takes(kind, 1, 3)
    assert card._planned == {kinds[0], kinds[3]}


@pytest.mark.parametrize("honest_calls", [0, 500])
def test_a_card_that_wastes_time_costs_a_fiftieth_at_most(clock, monkeypatch, honest_calls):
    cards, offers = Link(Address("none", 1)), []

    def offer(kind, some, cpu_seconds):
        offers.append(1)
        if len(offers) <= honest_calls:
            return lambda: sums(some)
        return lambda: setattr(clock, "now", clock.now + cpu_seconds)

    monkeypatch.setattr(cards, "_offer", offer)
    shared = cards.shared("sum", taking(clock, 0.01))
    for _ in range(1000 + honest_calls):
        shared(pictures(1))
    assert len(offers) > honest_calls + 10
    assert clock.now <= 1000 * 0.01 * 1.02 + 5 * 0.01


def test_a_late_answer_is_never_taken_for_the_next_calls(exits):
    release = threading.Event()
    card, address = serving(exits, lambda some: release.wait() and sums(some))
    exits.callback(release.set)
    card._takes, cards = lambda *_: True, linked(exits, address)
    assert cards._offer(KIND, pictures(1, 1), 0.05)() is None
    release.set()
    assert cards.insist("sum", pictures(1, 2)) == sums(pictures(1, 2))


def test_a_card_may_start_late_or_fail_while_another_goes_on(exits):
    address = Address(secrets.token_hex(8), 2)
    cards = linked(exits, address)
    assert cards._offer(KIND, pictures(1), math.inf)() is None
    failing, _ = serving(exits, lambda _: 1 / 0, address)
    serving(exits, sums, address)
    cards._turn = 0
    assert cards.insist("sum", pictures(3)) == sums(pictures(3))
    with pytest.raises(ZeroDivisionError):
        failing.served.result()


@pytest.mark.parametrize("stranger", ["actor", "card"])
def test_no_other_users_process_is_talked_to(exits, monkeypatch, stranger):
    batches, own = [], os.geteuid()
    _, address = serving(exits, lambda some: batches.append(1) or sums(some))
    is_actor = lambda: threading.current_thread() is threading.main_thread()  # noqa: E731
    monkeypatch.setattr(os, "geteuid", lambda: own + (is_actor() == (stranger == "card")))
    assert linked(exits, address)._offer(KIND, pictures(1), math.inf)() is None
    assert not batches
