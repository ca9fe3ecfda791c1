"""Linear probes on arrays.

Read `losses.py` first, then `training.py` and `exact.py`, which minimise those losses, and then
`estimators.py`. `protocol.py` compares the methods as the paper does.
"""
