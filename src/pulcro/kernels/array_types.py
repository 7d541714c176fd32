"""Array type aliases for the annotations of kernels."""

import numpy as np
from numpy.typing import NDArray

Float32Array = NDArray[np.float32]
FloatArray = NDArray[np.float64]
Int32Array = NDArray[np.int32]
IntArray = NDArray[np.int64]
Mask = NDArray[np.bool_]
UInt32Array = NDArray[np.uint32]
UInt64Array = NDArray[np.uint64]
UInt8Array = NDArray[np.uint8]
