"""Gaussian Process Probes (Wang et al., 2023), on arrays. Start reading at `posterior`."""
