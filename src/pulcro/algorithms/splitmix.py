"""The SplitMix64 finalizer (Steele, Lea & Flood 2014), a bijective hash of 64-bit integers."""

import numpy as np
from numpy.typing import NDArray


def apply_splitmix(bits: NDArray[np.uint64]) -> NDArray[np.uint64]:
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(bits ^ (bits >> 31), np.uint64)
