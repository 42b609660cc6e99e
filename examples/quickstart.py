"""Teaches a small network to read shakily drawn digits, then sees how much noise it can stand.

    warpwise profile examples/quickstart.py

The digits are drawn in plain Python on every core. The network runs on the GPU, or on the CPU without one.
"""

import itertools
import math
import random

import numpy as np

import warpwise as ww
from warpwise import lang as cuda

SIDE, HIDDEN, LESSONS, TESTS = 16, 1024, 4096, 4096
# Each digit is one stroke through the corners of a seven-segment display, numbered row by row.
STROKES = ["01540", "15", "013245", "0132354", "023153", "102354", "104532", "015", "0154023", "3201354"]


def draw_digit(number):
    """A picture of the digit `number % 10`, in a hand that is shaky in its own way."""
    hand = random.Random(number)
    slant = hand.uniform(-0.3, 0.3)
    corners = [
        (x + slant * (y - 7.5) + hand.gauss(0, 0.7), y + hand.gauss(0, 0.7))
        for y in (2.5, 7.5, 12.5)
        for x in (4.5, 10.5)
    ]
    path = [corners[int(corner)] for corner in STROKES[number % 10]]
    pixels = bytearray(SIDE * SIDE)
    for (x0, y0), (x1, y1) in itertools.pairwise(path):
        for step in range(7):
            x, y = x0 + (x1 - x0) * step / 6, y0 + (y1 - y0) * step / 6
            for row in (int(y), int(y) + 1):
                for column in (int(x), int(x) + 1):
                    if 0 <= row < SIDE and 0 <= column < SIDE:
                        ink = int(255 * math.exp(-((row - y) ** 2 + (column - x) ** 2) / 2))
                        pixels[row * SIDE + column] = max(pixels[row * SIDE + column], ink)
    return bytes(pixels)


def draw_digits(numbers):
    pictures = ww.par_iter(numbers).map(draw_digit).collect()
    pixels = np.frombuffer(b"".join(pictures), np.uint8).reshape(len(numbers), -1)
    return pixels / np.float32(255), np.array(numbers) % 10


@ww.gpu_kernel
def bias_and_relu(values, bias):
    column, row = cuda.grid(2)
    if row < values.shape[0] and column < values.shape[1]:
        values[row, column] = max(values[row, column] + bias[column], 0)


class Network:
    """A random hidden layer and an output layer that is fitted by least squares."""

    def __init__(self, gpu, rng):
        self.gpu = gpu
        self.weights = gpu.create_buffer_from_slice(rng.normal(0, 1 / SIDE, (SIDE**2, HIDDEN)), "float32")
        self.bias = gpu.create_buffer_from_slice(rng.normal(0, 0.1, HIDDEN), "float32")
        self.readout = gpu.empty((HIDDEN, 10), "float32")

    def product(self, a, b):
        result = self.gpu.empty((a.shape[0], b.shape[1]), "float32")
        self.gpu.matrix_multiply(a, b, result)
        return result

    def hidden_layer(self, pictures):
        values = self.product(pictures, self.weights)
        bias_and_relu[(HIDDEN // 256, pictures.shape[0]), (256, 1)](values, self.bias)
        return values

    def fit(self, pictures, digits):
        features = self.hidden_layer(pictures)
        transposed = np.ascontiguousarray(features.read().T)
        gram = self.product(transposed, features).read() + 10 * np.eye(HIDDEN, dtype=np.float32)
        wanted = self.product(transposed, 10 * np.eye(10, dtype=np.float32)[digits]).read()
        self.readout.write(np.linalg.solve(gram, wanted))

    def predict(self, pictures):
        scores = self.product(self.hidden_layer(pictures), self.readout)
        chances = self.gpu.empty(scores.shape, "float32")
        self.gpu.softmax(scores, chances)
        return chances


def evaluate(network, pictures, digits, noise):
    """The share of right answers, and the network's doubt in bits for each picture."""
    noisy = network.gpu.empty(pictures.shape, "float32")
    network.gpu.vector_add(pictures, noise, noisy)
    chances = network.predict(noisy)
    doubt = ww.par_iter(chances).gpu_map(lambda p: -p * math.log2(p + 1e-30)).sum()
    return np.mean(chances.read().argmax(axis=1) == digits), doubt / len(digits)


def main():
    rng = np.random.default_rng(0)
    pictures, digits = draw_digits(range(LESSONS + TESTS))
    with ww.Gpu() as gpu:
        print(f"Reading {TESTS} digits on {gpu.get_active_device().name}")
        network = Network(gpu, rng)
        network.fit(pictures[:LESSONS], digits[:LESSONS])
        unseen = gpu.create_buffer_from_slice(pictures[LESSONS:])
        grain = rng.standard_normal(unseen.shape, np.float32)
        for level in (0.0, 0.1, 0.2, 0.3, 0.4, 0.5):
            right, doubt = evaluate(network, unseen, digits[LESSONS:], level * grain)
            print(f"  noise {level:.1f}: {right:6.1%} right, {doubt:.2f} bits of doubt")
    print()


if __name__ == "__main__":
    main()
