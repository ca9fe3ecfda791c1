"""Recompute two papers on probing."""
