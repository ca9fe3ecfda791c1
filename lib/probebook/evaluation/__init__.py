"""From activations to scores with intervals: what several chapters and the commands share."""
