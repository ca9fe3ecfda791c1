"""From rows of text to contrast pairs."""
