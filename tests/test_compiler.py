"""The compilers of both devices share one process."""

import numpy as np

from gpuforest.kernels.rules.primitives import i32


def test_a_primitive_compiles_for_each_device_in_turn(cuda):
    import numba.cuda

    def narrow(numbers, narrowed):
        narrowed[0] = i32(numbers[0])

    for _ in range(2):
        on_host, on_gpu = np.zeros(1, np.int64), cuda.zeros(1, np.int64)
        numba.njit(narrow)(np.array([2**32 + 5]), on_host)
        numba.cuda.jit(narrow)[1, 1](cuda.asarray(np.array([2**32 + 5])), on_gpu)
        assert on_host[0] == on_gpu.get()[0] == 5
