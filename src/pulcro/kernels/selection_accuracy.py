"""The 1-NN accuracy of many instance selections from the same rows.

`ranks[member, row]` is twice the member's rank among the row's neighbors, plus 1 if their classes
differ. The minimum over the selected members identifies both the nearest one and whether it is
correct, so scoring a selection needs only minima of uint16 values.
"""

from typing import Any

import numba

from pulcro.kernels.compilation import (
    compile_inline,
    compile_kernel,
    make_input_type,
    make_output_type,
)

WORST_RANK = 2**16 - 1  # A row's rank for itself: last, and odd to count as an error.


@compile_inline
def _find_best_ranks(
    ranks: Any, classes: Any, is_selected: Any, best_ranks: Any, counts: Any
) -> None:
    best_ranks[:], counts[:] = WORST_RANK, 0
    for member in range(len(is_selected)):
        if is_selected[member]:
            counts[classes[member]] += 1
            member_ranks = ranks[member]
            for row in range(len(best_ranks)):
                best_ranks[row] = min(best_ranks[row], member_ranks[row])


_COMMON_TYPES = (
    make_input_type("uint16", 2),
    make_input_type("int64"),
    make_output_type("uint16"),
    make_output_type("int64"),
)


@compile_kernel(*_COMMON_TYPES, make_input_type("boolean"))
def score_selection(
    ranks: Any, classes: Any, best_ranks: Any, counts: Any, is_selected: Any
) -> tuple[int, int, int]:
    """Return the counts of correctly classified rows, selected rows and lost classes."""
    _find_best_ranks(ranks, classes, is_selected, best_ranks, counts)
    error_count = size = lost_class_count = 0
    for row in range(len(best_ranks)):
        error_count += best_ranks[row] & 1
    for label in range(len(counts)):
        size += counts[label]
        lost_class_count += counts[label] == 0
    return len(best_ranks) - error_count, size, lost_class_count


@compile_kernel(
    *_COMMON_TYPES,
    make_output_type("boolean"),
    make_output_type("int64"),
    numba.int64,
    make_output_type("int64", 2),
)
def prune_selection(
    ranks: Any,
    classes: Any,
    best_ranks: Any,
    counts: Any,
    is_selected: Any,
    members: Any,
    threshold: int,
    orphans: Any,
) -> int:
    """Remove `members` in turn, while a removal gains at least `threshold` correct rows.

    Return the number of rows that were reclassified.
    """
    _find_best_ranks(ranks, classes, is_selected, best_ranks, counts)
    size, position, failure_count, reclassified_count = len(members), 0, 0, 0
    while failure_count < size:
        position %= size
        member, gain, orphan_count = members[position], 0, 0
        members[position] = members[size - 1]
        if counts[classes[member]] > 1:
            member_ranks = ranks[member]
            for row in range(len(best_ranks)):
                if member_ranks[row] == best_ranks[row]:
                    second_rank = WORST_RANK
                    for other in range(size - 1):
                        second_rank = min(second_rank, ranks[members[other], row])
                    gain += (best_ranks[row] & 1) - (second_rank & 1)
                    orphans[orphan_count, 0], orphans[orphan_count, 1] = row, second_rank
                    orphan_count += 1
        reclassified_count += orphan_count
        if counts[classes[member]] > 1 and gain >= threshold:
            for orphan in range(orphan_count):
                best_ranks[orphans[orphan, 0]] = orphans[orphan, 1]
            is_selected[member] = False
            counts[classes[member]] -= 1
            size, failure_count = size - 1, 0
        else:
            members[position] = member
            position, failure_count = position + 1, failure_count + 1
    return reclassified_count
