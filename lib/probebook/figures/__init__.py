"""From tidy frames to matplotlib figures. Nothing here computes a result."""
