"""A histogram, with atomic additions and a grid-stride loop."""

import numpy as np

from warpwise import lang as cuda


@cuda.jit
def histogram(values, low, high, counts):
    scale = counts.size / (high - low)
    for i in range(cuda.grid(1), values.size, cuda.gridsize(1)):
        if low <= values[i] < high:
            bucket = min(int((values[i] - low) * scale), counts.size - 1)
            cuda.atomic.add(counts, bucket, 1)


def main():
    values = np.random.default_rng(0).standard_normal(100_003, np.float32)
    counts = np.zeros(16, np.int32)
    histogram[64, 256](values, -4.0, 4.0, counts)
    print("kernel:", counts)
    print("NumPy: ", np.histogram(values, 16, (-4, 4))[0])


if __name__ == "__main__":
    main()
