"""A thread sorts a few keys of its own, in registers and without a branch."""

from collections.abc import Iterator
from typing import Any

from numba import types
from numba.extending import intrinsic

from ..compiler import Compiled
from ..rules.layout import Array, Number
from .compiler import cuda_step
from .warp import WARP


def network(size: int) -> Iterator[tuple[int, int]]:
    """The pairs that Batcher's odd-even merge sort puts in order, one after another. `size` is a power of two."""
    for run in (1 << k for k in range(size.bit_length() - 1)):  # sorted runs of this length merge in pairs
        for gap in (run >> k for k in range(run.bit_length())):
            for low in range(size - gap):
                if bool(low & gap) != (gap == run) and low // (2 * run) == (low + gap) // (2 * run):
                    yield low, low + gap


def _sorter(size: int) -> Compiled:
    """Python writes out the network, since the compiler would keep the keys of a loop in memory."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = context.make_array(signature.args[0])(context, builder, args[0]).data
        places = [builder.gep(first, [context.get_constant(types.int32, i * WARP)]) for i in range(size)]
        keys = [builder.load(place) for place in places]
        for low, high in network(size):
            a, b = keys[low], keys[high]
            in_order = builder.icmp_signed("<", a, b)
            keys[low], keys[high] = builder.select(in_order, a, b), builder.select(in_order, b, a)
        for key, place in zip(keys, places, strict=True):
            builder.store(key, place)
        return context.get_dummy_value()

    return intrinsic(lambda typing, keys: (types.none(keys), emit))


_sort_2, _sort_4, _sort_8, _sort_16, _sort_32 = map(_sorter, (2, 4, 8, 16, 32))


@cuda_step
def sort_keys(keys: Array, size: Number) -> None:
    """Sort the int32 keys[0], keys[WARP], keys[2 * WARP] and so on. There are 2, 4, 8, 16 or 32 of them."""
    if size == 2:
        _sort_2(keys)
    elif size == 4:
        _sort_4(keys)
    elif size == 8:
        _sort_8(keys)
    elif size == 16:
        _sort_16(keys)
    else:
        _sort_32(keys)
