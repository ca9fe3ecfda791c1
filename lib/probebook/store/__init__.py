"""Files that outlive a run: activations, saved probes and the cache."""
