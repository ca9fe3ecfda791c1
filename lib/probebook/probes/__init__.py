"""Linear probes on arrays.

Read `losses.py` first, then `estimators.py`, which has a class for each method. `training.py` and
`exact.py` minimise the losses. `protocol.py` compares the methods as the paper does.
"""
