"""Side-by-side measurements. Run each module from the checkout with `python -m bench.NAME`."""
