"""The pool when many nodes die at once, as when a cloud takes back its spot machines."""

from concurrent.futures import Future
from itertools import count

import pytest

from faceshard.errors import FaceshardError
from faceshard.pipeline.execute.backlog import Backlog
from faceshard.pipeline.execute.pool import ActorLostError, Limits, Pool
from faceshard.pipeline.execute.progress import Progress
from faceshard.workers.tasks.messages import Outcome, Pulse, Repack


class Cluster:
    """Has `size` actors at a time, each on a new node. `fails(node, method)` says which calls kill one."""

    queues = True

    def __init__(self, size, fails):
        self.size, self.fails, self.dead, self.done = lambda *_: size, fails, set(), []
        self._nodes = count(1)
        self._pool = Pool(self, None, Limits(60, 2**30, 2**29), lambda: None)

    def launch(self, *_):
        actor = Actor(self, next(self._nodes))
        return actor, actor.call("start")

    def answers(self, node):
        return node not in self.dead

    def run(self, tasks):
        backlog = Backlog(None, [Repack(()) for _ in range(tasks)])
        with Progress("Merging", backlog) as progress:
            self._pool.run(backlog, progress)


class Actor:
    def __init__(self, cluster, node):
        self._cluster, self._node = cluster, node

    def call(self, method, *_):
        cluster, node, call = self._cluster, self._node, Future()
        if node in cluster.dead or cluster.fails(node, method):
            cluster.dead.add(node)
            call.set_exception(ActorLostError("its node is gone"))
        else:
            cluster.done += [node] * (method == "run")
            call.set_result({"start": node, "run": Outcome(), "pulse": Pulse()}[method])
        return call

    def result(self, call):
        return call.result()

    def kill(self):
        pass


def test_a_task_is_not_blamed_for_nodes_that_died_while_they_were_idle():
    cluster = Cluster(10, lambda *_: False)
    cluster.run(10)
    cluster.dead.update(range(1, 10))
    cluster.run(1)
    assert cluster.done == [*range(1, 11), 10]


def test_a_task_is_not_blamed_for_actors_that_one_signal_ended():
    cluster = Cluster(10, lambda *_: False)
    cluster.answers = lambda _: True
    cluster.run(10)
    cluster.dead.update(range(1, 10))
    cluster.run(1)
    assert cluster.done == [*range(1, 11), 10]


def test_actors_that_die_together_while_starting_are_one_failure():
    cluster = Cluster(8, lambda node, _: node <= 16)
    cluster.run(8)
    assert cluster.done == list(range(17, 25))


@pytest.mark.parametrize(
    ("deadly", "message"),
    [("start", "Actors die before they start"), ("run", "Rewriting shards failed: nodes died under it")],
)
def test_what_kills_every_node_ends_the_run(deadly, message):
    cluster = Cluster(4, lambda _, method: method == deadly)
    with pytest.raises(FaceshardError, match=message):
        cluster.run(4)
    assert len(cluster.dead) <= 24
