"""Everything that Numba compiles: `rules` serve both devices, `cpu` and `cuda` hold the loops around them."""
