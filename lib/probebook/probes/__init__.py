"""Linear probes on arrays. This stage knows nothing of files, models or plots."""
