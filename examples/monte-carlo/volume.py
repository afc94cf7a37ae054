"""Estimates the volume of the unit ball. Usage: volume.py DIMENSIONS SAMPLES SEED"""

import random
import sys


def volume(dimensions: int, samples: int, seed: int) -> float:
    draw = random.Random(seed).random
    inside = sum(sum(draw() ** 2 for _ in range(dimensions)) <= 1 for _ in range(samples))
    return 2.0**dimensions * inside / samples


if __name__ == "__main__":
    print(volume(*map(int, sys.argv[1:])))
