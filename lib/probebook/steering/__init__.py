"""Interventions: push a model along a direction, and see what it then answers."""
