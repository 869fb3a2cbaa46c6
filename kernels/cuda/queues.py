"""The nodes that wait for one warp. Tiny ones wait by size, so that the lanes of a squad finish together.

queue:       0  1  2   3   4     5
most rows:   2  4  8  16  32  2048

A queue of tiny nodes is ready with a full squad, and the last queue with one node. The first that is ready goes next.
So a squad adds to shorter queues only, which hold less than a squad, and adds at most two squads to each.
"""

from typing import NamedTuple

from numba import cuda

from ..rules.bins import SOME_ROWS, TINY_ROWS
from ..rules.finish import Team
from ..rules.layout import Array, Number, Work
from ..rules.nodes import Node, load_node, may_split, store_node
from ..rules.primitives import i32, u32
from .compiler import cuda_step
from .rows import count_targets
from .squad import SQUAD_NODES
from .warp import WARP, ballot, first_of, lane, team_ballot, team_number

LAST_QUEUE = TINY_ROWS.bit_length() - 1
N_QUEUES = LAST_QUEUE + 1
_ROOM = 3 * SQUAD_NODES  # of each queue but the last, whose nodes all come from one job
WAITING_JOBS = LAST_QUEUE * _ROOM + SOME_ROWS // TINY_ROWS


class Queues(NamedTuple):
    jobs: Array  # int64 (WAITING_JOBS * JOB_FIELDS,); each queue is a stack
    lengths: Array  # int32 (N_QUEUES,)


@cuda_step
def _is_mixed(work: Work, team: Team, start: Number, end: Number) -> Number:
    """Whether the targets differ. Most nodes show it in their first rows."""
    targets, i, mixed = work.entries.targets, u32(start + team.member), False
    while ballot((i < u32(end)) & (not mixed)) != 0:
        differs, target = False, u32(0)
        while (i < u32(end)) & (target < count_targets(work)) & (not differs):
            differs, target = targets[target, i] != targets[target, u32(start)], u32(target + 1)
        mixed, i = mixed | (team_ballot(team, differs) != 0), u32(i + team.size)
    return mixed


@cuda_step
def push(work: Work, team: Team, queues: Queues, node: Node) -> None:
    """Queue the team's node, unless it is a leaf."""
    n_rows = i32(node.end - node.start)
    end = node.end if may_split(work.limits, n_rows, node.depth) else node.start
    if _is_mixed(work, team, node.start, end) & (team.member == 0):
        queue = u32(min(i32(WARP - 1 - cuda.clz(i32(n_rows - 1))), i32(LAST_QUEUE)))
        store_node(queues.jobs, u32(queue * _ROOM + cuda.atomic.add(queues.lengths, queue, 1)), node)


@cuda_step
def next_queue(queues: Queues, is_draining: Number) -> Number:
    """The first queue that is ready; else, if no further job will come, the last that is not empty; else -1."""
    length = queues.lengths[u32(lane())] if lane() < N_QUEUES else i32(0)
    ready = ballot(length >= (1 if lane() == LAST_QUEUE else SQUAD_NODES))
    waiting = ballot(length > 0)
    return i32(WARP - 1 - cuda.clz(i32(waiting))) if is_draining & (ready == 0) else first_of(ready)


@cuda_step
def pop(team: Team, queues: Queues, queue: Number) -> tuple[Number, Number]:
    """Where the team's job lies, and whether it has one of its own. It stays there until the next push."""
    length = queues.lengths[u32(queue)]
    cuda.syncwarp()
    if lane() == 0:
        queues.lengths[u32(queue)] = max(length - WARP // team.size, 0)
    place = i32(length - 1 - i32(team_number(team)))
    return u32(queue * _ROOM + max(place, i32(0))), place >= 0


@cuda_step
def popped_node(queues: Queues, place: Number, works: Number) -> Node:
    """A team that rests gets a node without rows."""
    tree, start, end, depth, turns, key, lower, upper, decrease = load_node(queues.jobs, place)
    return Node(tree, start, end if works else start, depth, turns, key, lower, upper, decrease)
