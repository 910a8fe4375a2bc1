import numpy as np
from numba import prange
from numpy import float32, int64, ndarray, uint64

from pyg_mmrec.kernels.cpu.jit import compile_parallel
from pyg_mmrec.kernels.cpu.search import pack_key, select_largest_keys


@compile_parallel
def count_co_interactions(
    item_ptr: ndarray,
    users: ndarray,
    user_ptr: ndarray,
    items: ndarray,
    min_count: int,
    damping: ndarray,
    degree: ndarray,
    ptr: ndarray,
    edges: ndarray,
    weight: ndarray,
    buffers: ndarray,
    keys: ndarray,
) -> None:
    """Counts neighbours one item at a time, in memory linear in the item count.

    If `ptr` is empty, it fills `degree`. Otherwise it fills each item's range of
    `edges` and `weight` with its highest-weight edges. If `damping` is empty, the
    weights are the counts. `buffers` and `keys` are zeroed per-thread buffers.
    """
    size, num_threads = len(degree), len(buffers)
    for thread in prange(num_threads):
        count, found = buffers[thread, 0], buffers[thread, 1]
        bits, key_buffer = buffers[thread, 2], keys[thread]
        weights = bits.view(float32)
        for item in range(int64(thread), size, num_threads):
            count[item], num_found = 1, 0  # Excludes the self-loop.
            for user in users[item_ptr[item] : item_ptr[item + 1]]:
                for other in items[user_ptr[user] : user_ptr[user + 1]]:
                    found[uint64(num_found)] = other
                    num_found += count[uint64(other)] == 0
                    count[uint64(other)] += 1
            count[item], num_kept = 0, 0
            for other in found[:num_found]:
                shared, count[uint64(other)] = count[uint64(other)], 0
                found[uint64(num_kept)], weights[uint64(num_kept)] = other, shared
                num_kept += shared >= min_count
            if len(ptr) == 0:
                degree[item] = num_kept
                continue

            for index in range(num_kept if len(damping) else 0):
                log_count = np.log(weights[index]) if weights[index] > 1 else float32(0)
                divisor = damping[item] + damping[uint64(found[index])]
                weights[index] = (log_count + float32(1)) / divisor
            out, min_key = uint64(ptr[item]), 0
            capacity = ptr[item + 1] - ptr[item]
            if num_kept > capacity:  # Ties are broken by hash, not by item index.
                for index in range(num_kept):
                    other = int64(found[index])
                    key_buffer[index] = pack_key(int64(bits[index]), item, other)
                min_key = select_largest_keys(key_buffer, num_kept, capacity)
            for index in range(num_kept):
                other = int64(found[index])
                if min_key == 0 or pack_key(int64(bits[index]), item, other) >= min_key:
                    edges[0, out], edges[1, out] = other, item
                    weight[out] = weights[index]
                    out += uint64(1)
