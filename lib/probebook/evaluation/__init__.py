"""Train probes on activations, score them with intervals, and judge claims about them.

Start with `cells`, the unit of data, and `comparison`, which trains and scores methods on cells.
`experiments` has the public calls on top of those.
"""
