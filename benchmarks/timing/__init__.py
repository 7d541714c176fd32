"""The parts of `speed.py`. Each yields its `Comparison`s, and its docstring is its heading."""
