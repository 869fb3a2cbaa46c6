"""Cut a forest into batches of trees that fit the device, and collect them."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from ..devices.cpu import host_free_bytes
from ..forest import Forest, join
from .batch import Grower


def _batches(grower: Grower, numbers: range, most: int) -> Iterator[range]:
    while numbers:
        size = min(grower.trees_at_once(len(numbers)), most)
        yield numbers[:size]
        numbers = numbers[size:]


def _check_room(n_bytes: int, n_done: int, n_trees: int, room: int) -> None:
    needed = n_bytes * n_trees // n_done
    if needed > room:
        raise MemoryError(
            f"{n_trees:,} trees would take about {needed / 1e9:,.1f} GB, and {room / 1e9:,.1f} GB are free. About "
            f"{room * n_done // n_bytes:,} would fit: lower n_estimators, max_samples or max_depth, or raise "
            "min_samples_leaf."
        )


def grow_forest(grower: Grower, numbers: range, progress: Callable[[int], None] = lambda n_trees: None) -> Forest:
    """The trees with these numbers. They stay on a GPU while they leave it room to work."""
    device, parts, host_room = grower.device, [], host_free_bytes()
    n_done, n_bytes, most, spill = 0, 0, len(numbers), False
    while n_done < len(numbers):
        try:
            for part in device.map(grower.grow, _batches(grower, numbers[n_done:], most)):
                parts.append(part)
                n_done, n_bytes = n_done + part.n_trees, n_bytes + part.nbytes
                progress(part.n_trees)
                if device.name == "cuda" and part.n_trees < len(numbers):  # joining needs the forest's size again
                    spill = spill or 2 * n_bytes * len(numbers) // n_done > device.free_bytes() + n_bytes
                if spill or device.name == "cpu":
                    _check_room(n_bytes, n_done, len(numbers), host_room)
                    parts = [part.host for part in parts] if spill else parts
                del part
        except device.out_of_memory as error:
            most = min(most, grower.trees_at_once(len(numbers) - n_done))
            if most == 1 and spill:
                raise MemoryError(f"One tree does not fit the GPU ({error}). Lower max_samples.") from None
            most, spill, parts = max(most // 2, 1), True, [part.host for part in parts]
    return join(parts)
