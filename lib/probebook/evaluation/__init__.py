"""Train probes on activations, and score them with intervals.

Start with `cells`, the unit of data, and `comparison`, which trains and scores methods on cells.
`arrays` and `experiments` have the public calls on top of those.
"""
