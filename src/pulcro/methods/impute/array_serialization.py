"""Base64 serialization of arrays, so that a model's state is compact JSON."""

from base64 import b64decode, b64encode
from typing import Any

import numpy as np
from numpy.typing import NDArray


def encode_array(array: NDArray[Any], dtype: str) -> str:
    return b64encode(array.astype(dtype).tobytes()).decode()


def decode_array(text: str, dtype: str) -> NDArray[Any]:
    """Return the flat array in `text`. Raise ValueError if it is malformed or not finite.

    >>> decode_array(encode_array(np.array([[1.5], [2]]), "<f2"), "<f2").tolist()
    [1.5, 2.0]
    """
    array = np.frombuffer(b64decode(text, validate=True), dtype)
    if not np.isfinite(array).all():
        raise ValueError("a model holds a value that is not a number")
    return array
