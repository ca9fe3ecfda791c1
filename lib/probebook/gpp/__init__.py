"""Gaussian Process Probes (Wang et al., 2023) and their baselines, on arrays."""
