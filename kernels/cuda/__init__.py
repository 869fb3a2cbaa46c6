"""CUDA kernels. Import this only where a GPU is used."""

import numpy as np

vars(np).setdefault("row_stack", np.vstack)  # numba-cuda 0.30 registers it, and NumPy 2.5 has dropped it
