"""From activations to tidy frames. Each chapter's computations have a module here."""
