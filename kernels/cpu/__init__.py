"""Loops over NumPy arrays. Each call runs on one thread, without the GIL."""
