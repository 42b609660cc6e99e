"""The Mandelbrot set, with a helper function and complex numbers."""

import numpy as np

from warpwise import lang as cuda


@cuda.jit(device=True)
def escape_time(c, limit):
    z = 0j
    for n in range(limit):
        z = z * z + c
        if z.real * z.real + z.imag * z.imag >= 4:
            return n
    return limit


@cuda.jit
def mandelbrot(left, top, step, limit, image):
    x, y = cuda.grid(2)
    if y < image.shape[0] and x < image.shape[1]:
        image[y, x] = escape_time(complex(left + x * step, top + y * step * 2), limit)


def main():
    image = np.zeros((29, 75), np.int32)
    mandelbrot[(5, 2), (16, 16)](-2.2, -1.12, 0.04, 50, image)
    for row in image:
        print("".join(" .:-=+*#%@"[n * 9 // 50] for n in row))


if __name__ == "__main__":
    main()
