"""A matrix product that stages tiles in shared memory."""

import numpy as np

from warpwise import lang as cuda

TILE = 16


@cuda.jit
def tiled_product(a, b, out):
    tile_a = cuda.shared.array((TILE, TILE), dtype=np.float32)
    tile_b = cuda.shared.array((TILE, TILE), dtype=np.float32)
    column, row = cuda.grid(2)
    tx, ty = cuda.threadIdx.x, cuda.threadIdx.y

    total = np.float32(0)
    for start in range(0, a.shape[1], TILE):
        tile_a[ty, tx] = 0
        tile_b[ty, tx] = 0
        if row < a.shape[0] and start + tx < a.shape[1]:
            tile_a[ty, tx] = a[row, start + tx]
        if column < b.shape[1] and start + ty < b.shape[0]:
            tile_b[ty, tx] = b[start + ty, column]
        cuda.syncthreads()
        for k in range(TILE):
            total += tile_a[ty, k] * tile_b[k, tx]
        cuda.syncthreads()

    if row < out.shape[0] and column < out.shape[1]:
        out[row, column] = total


def main():
    rng = np.random.default_rng(0)
    a, b = rng.random((100, 70), np.float32), rng.random((70, 45), np.float32)
    out = np.empty((100, 45), np.float32)
    blocks = ((out.shape[1] + TILE - 1) // TILE, (out.shape[0] + TILE - 1) // TILE)
    tiled_product[blocks, (TILE, TILE)](a, b, out)
    print("largest difference from NumPy:", np.abs(out - a @ b).max())


if __name__ == "__main__":
    main()
