"""One step of heat diffusion on a plate: a five-point stencil that leaves the edges as they are."""

import numpy as np

from warpwise import lang as cuda


@cuda.jit
def stencil(now, rate, later):
    j, i = cuda.grid(2)
    if 0 < i < now.shape[0] - 1 and 0 < j < now.shape[1] - 1:
        neighbours = now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1]
        later[i, j] = now[i, j] + rate * (neighbours - 4 * now[i, j])


def main():
    now = np.zeros((101, 75), np.float32)
    now[0] = 100
    later = now.copy()
    threads = (32, 8)
    blocks = ((now.shape[1] + 31) // 32, (now.shape[0] + 7) // 8)
    for _ in range(200):
        stencil[blocks, threads](now, np.float32(0.2), later)
        now, later = later, now
    print("down the middle:", now[:20:4, 37].round(2))


if __name__ == "__main__":
    main()
