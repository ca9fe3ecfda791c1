"""From a user's rows to contrast pairs or single statements.

`source.open_source` opens what `--data` names, a `recipes.Recipe` makes a `pairs.Pair` of each
row, and `sampling.draw` chooses the pairs and splits them. Nothing here imports torch.
"""
