"""`python -m gpuforest` is the `gpuforest` command."""

from .cli import main

if __name__ == "__main__":
    main()
