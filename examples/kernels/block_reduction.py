"""A sum: each block adds up its part as a tree in shared memory, and one thread adds that to the total."""

import numpy as np

from warpwise import lang as cuda

THREADS = 256


@cuda.jit
def block_reduction(values, total):
    partial = cuda.shared.array(THREADS, dtype=np.float32)
    tid = cuda.threadIdx.x

    own = np.float32(0)
    for i in range(cuda.grid(1), values.size, cuda.gridsize(1)):
        own += values[i]
    partial[tid] = own
    cuda.syncthreads()

    half = cuda.blockDim.x // 2
    while half > 0:
        if tid < half:
            partial[tid] += partial[tid + half]
        cuda.syncthreads()
        half //= 2

    if tid == 0:
        cuda.atomic.add(total, 0, partial[0])


def main():
    values = np.random.default_rng(0).random(100_003, np.float32)
    total = np.zeros(1, np.float32)
    block_reduction[64, THREADS](values, total)
    print("kernel:", total[0], "NumPy:", values.sum())


if __name__ == "__main__":
    main()
