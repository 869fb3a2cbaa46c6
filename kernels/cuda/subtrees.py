"""Warps grow the subtrees of small nodes. Nearly all nodes are split here.

A warp takes a job, and queues it and then its descendants. It splits those of over TINY_ROWS rows one at a time, with
all lanes as one team, and tiny ones a squad at a time.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ..compiler import Compiled
from ..rules.finish import Team
from ..rules.gain import impurity_decrease
from ..rules.layout import MISSING, Array, Entries, Number, Work
from ..rules.nodes import (
    JOB_FIELDS,
    Node,
    Parting,
    Split,
    bound_between,
    child,
    goes_left,
    load_node,
    record_split,
    store_children,
    widen_parting,
)
from ..rules.primitives import i32, i64, u32
from .compiler import cuda_kernel, cuda_step
from .queues import LAST_QUEUE, N_QUEUES, Queues, next_queue, pop, popped_node, push
from .rows import as_usual, code_at, column_of, copy_entries, copy_entry, team_span
from .scan import direction_of
from .small import TRIAL_FIELDS, search_small
from .squad import SQUAD_CELLS, SQUAD_NODES, TEAM_LANES, Squad, search_squad
from .walk import NOTED_FEATURES, Walk
from .warp import (
    WARP,
    ballot,
    count,
    count_before,
    from_lane,
    lane,
    lanes_max,
    lanes_min,
    team_ballot,
    team_number,
    team_of,
)
from .weigh import Memory, Weighing, weigh

SHARED_SUMS = 16  # more sums than this go to global memory
N_COUNTS = 3
JOBS_TAKEN, N_SPLITS, INTERRUPTED = range(N_COUNTS)
_NODE_ROWS = 64  # a node's fixed work, as a number of rows


class Agenda(NamedTuple):
    """The jobs of a batch. It outlasts a launch, so that the next one can go on."""

    jobs: Array  # int64 (n_jobs * JOB_FIELDS,)
    counts: Array  # int32 (N_COUNTS,)
    waiting: Queues  # with a row for each warp
    children: Array  # unless it is empty, each job is split only once, and its two children go here
    budget: Any  # a launch ends once some warp has looked at so many pairs of row and feature


class Bench(NamedTuple):
    """What a warp works with."""

    spare: Entries
    amounts: Array  # as in Addends
    kept: Array
    memory: Memory
    trials: Array  # as in `search_small`
    queues: Queues
    agenda: Agenda


@cuda_step
def _partition(work: Work, team: Team, node: Node, split: Split, spare: Entries) -> Parting:
    """Left rows fill the node from its start up, and right ones from its end down."""
    column, middle, end = column_of(work, node.tree, split.feature), node.start, node.end
    low, high, has_missing, i = i32(0), i32(MISSING), False, i32(node.start + team.member)
    while ballot(i < node.end) != 0:
        inside, code = i < node.end, code_at(work, column, i if i < node.end else node.start)
        left = goes_left(code, split.cut)
        low, high = widen_parting(low, high, code, split.cut)
        has_missing |= code == MISSING
        lefts, rights = team_ballot(team, inside & left), team_ballot(team, inside & (not left))
        if inside:
            before = count_before(lefts if left else rights, team.member)
            copy_entry(work, work.entries, i, spare, middle + before if left else end - 1 - before)
        i, middle, end = i32(i + team.size), i32(middle + count(lefts)), i32(end - count(rights))
    cuda.syncwarp()
    copy_entries(work, spare, work.entries, team_span(team, node))
    cuda.syncwarp()
    return Parting(middle, lanes_max(low, team.size), lanes_min(high, team.size), team_ballot(team, has_missing) != 0)


@cuda_step
def _take_split(work: Work, team: Team, bench: Bench, place: Number, weighing: Weighing, split: Split) -> None:
    """Make the split if it gains enough. Each half of the team then queues a child."""
    node, scale, agenda = load_node(bench.queues.jobs, place), weighing.addends.scale, bench.agenda
    decrease, least = 0.0, work.trees.min_decrease[u32(node.tree)]
    if least > 0 or len(agenda.children) > 0:  # float64 divisions, which few forests need
        decrease = impurity_decrease(work.limits.criterion, split.gain, scale, weighing.weight)
    splits = (split.gain >= 0) & (not decrease < least)
    node = popped_node(bench.queues, place, splits)
    parting, direction = _partition(work, team, node, split, bench.spare), direction_of(work, split.feature)
    bound = bound_between(split, weighing.origin, scale) if direction != 0 else 0.0
    if splits & (team.member == 0):
        record_split(work.slots, node, split, parting)
        if len(agenda.children) > 0:
            number = cuda.atomic.add(agenda.counts, N_SPLITS, 1)
            store_children(agenda.children, number, node, parting.middle, direction, bound, decrease)
    if len(agenda.children) == 0:
        half = team_of(team.size >> 1)
        push(work, half, bench.queues, child(node, team.member >= half.size, parting.middle, direction, bound, 0.0))


@cuda_step
def _split_small(work: Work, bench: Bench, walk: Walk) -> Number:
    """Returns the work done, as the budget counts it."""
    team = team_of(WARP)
    place = pop(team, bench.queues, LAST_QUEUE)[0]
    node = load_node(bench.queues.jobs, place)
    weighing = weigh(work, team, node, bench.amounts, bench.kept, bench.memory)
    split, n_steps = search_small(work, node, weighing, bench.memory.cells, walk, bench.trials)
    _take_split(work, team, bench, place, weighing, split)
    return i64(n_steps) * (node.end - node.start + _NODE_ROWS)


@cuda_step
def _split_squad(work: Work, bench: Bench, queue: Number, shared: Array, cells: Array) -> Number:
    """Returns the work done, as the budget counts it."""
    team, size = team_of(TEAM_LANES), i32(2 << queue)
    place, works = pop(team, bench.queues, queue)
    node = popped_node(bench.queues, place, works)
    weighing = weigh(work, team, node, bench.amounts, bench.kept, bench.memory)
    split, n_steps = search_squad(work, team, Squad(node, size, team_number(team), shared, cells), weighing)
    _take_split(work, team, bench, place, weighing, split)
    return i64(lanes_max(n_steps, WARP)) * (SQUAD_NODES * size + _NODE_ROWS)


@cuda_step
def _claim_job(agenda: Agenda) -> Number:
    """The number of the warp's next job, or -1 if the launch is ending."""
    job = i32(-1)
    if lane() == 0 and cuda.atomic.max(agenda.counts, INTERRUPTED, 0) == 0:  # a plain load could come from a cache
        job = cuda.atomic.add(agenda.counts, JOBS_TAKEN, 1)
    return from_lane(job, 0)


@cuda_step
def _grow(work: Work, bench: Bench, walk: Walk, shared: Array, squad_cells: Array) -> None:
    agenda, is_draining, budget = bench.agenda, False, i64(bench.agenda.budget)
    while budget > 0:
        cuda.syncwarp()
        queue = next_queue(bench.queues, is_draining)
        if queue == LAST_QUEUE:
            budget -= _split_small(work, bench, walk)
        elif queue >= 0:
            budget -= _split_squad(work, bench, queue, shared, squad_cells)
        elif is_draining:
            return
        else:
            job = _claim_job(agenda)
            if job < 0:
                return
            is_draining = i64(job) * JOB_FIELDS >= len(agenda.jobs)
            cuda.syncwarp()
            if not is_draining:
                push(work, team_of(WARP), bench.queues, load_node(agenda.jobs, job))
    if lane() == 0:
        cuda.atomic.max(agenda.counts, INTERRUPTED, 1)


@functools.cache
def subtree_kernel(usual: bool, overflows: bool) -> Compiled:
    """A kernel for limits that are `usual` or not, and sums that do or do not fit shared memory."""

    def grow_subtrees(
        work: Work, spare: Entries, amounts: Array, kept: Array, overflow: Memory, agenda: Agenda
    ) -> None:
        """Grid: blocks of one warp, which take jobs until none is left or the launch is interrupted."""
        shared, warp = cuda.shared.array(0, np.int32), u32(cuda.blockIdx.x)
        constant, lengths = cuda.shared.array((2, NOTED_FEATURES), np.int32), cuda.shared.array(N_QUEUES, np.int32)
        places = cuda.shared.array((SQUAD_NODES, SHARED_SUMS), np.int32)
        zeros = cuda.shared.array((SQUAD_NODES, SHARED_SUMS), np.float32)
        for feature in range(lane(), NOTED_FEATURES, WARP):
            constant[0, feature] = constant[1, feature] = 0
        for i in range(lane(), zeros.size, WARP):
            zeros[i // SHARED_SUMS, i % SHARED_SUMS] = 0
        if lane() < N_QUEUES:
            lengths[lane()] = agenda.waiting.lengths[warp, lane()]
        memory, squad_cells = Memory(shared, places, zeros), shared[SQUAD_CELLS:]
        if overflows:
            squad_cells = overflow.cells[warp]
            memory = Memory(squad_cells, overflow.places[warp], overflow.zeros[warp])
        trials = cuda.shared.array((WARP, TRIAL_FIELDS), np.int32)
        bench = Bench(spare, amounts, kept, memory, trials, Queues(agenda.waiting.jobs[warp], lengths), agenda)
        walk = Walk(cuda.shared.array((2, WARP), np.int32), constant, i32(0), i32(0), i32(0))
        _grow(as_usual(work) if usual else work, bench, walk, shared, squad_cells)
        cuda.syncwarp()
        if lane() < N_QUEUES:
            agenda.waiting.lengths[warp, lane()] = lengths[lane()]

    return cuda_kernel(grow_subtrees)
