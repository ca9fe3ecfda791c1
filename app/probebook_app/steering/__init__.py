"""The steps of `probebook steer`: push a model along a direction, and see what it then answers."""
