"""From text to hidden states. Only this stage imports transformers."""
