"""What defines a forest: scalar functions and array layouts that both devices use."""
