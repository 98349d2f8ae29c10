"""Give workers that have joined late a share of the tasks whose rows are held on other workers.

Dask sends a task to its data, and moves it only once it has seen how long such tasks take. A pass
is over by then, so the newcomers would stay idle.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from dask.typing import Key


def even_placement(
    holders: Mapping[Key, Sequence[str]], threads: Mapping[str, int]
) -> dict[str, list[Key]]:
    """Each worker's tasks, in proportion to its `threads`, with few of them away from their data.

    `holders` names for each task the workers that have its inputs, once for each input.
    """
    tasks: dict[str, list[Key]] = {worker: [] for worker in threads}
    each = len(holders) / sum(threads.values())

    def room(worker: str) -> float:
        return each * threads[worker] - len(tasks[worker])

    moved: list[Key] = []
    for key, workers in holders.items():
        at_hand = (w for w, _ in Counter(workers).most_common() if w in tasks and room(w) >= 0.5)
        home = next(at_hand, None)
        (moved if home is None else tasks[home]).append(key)
    for key in moved:
        tasks[max(tasks, key=room)].append(key)
    return tasks
