"""From texts and images to hidden states. Start reading at `states`.

Only this package imports transformers.
"""
