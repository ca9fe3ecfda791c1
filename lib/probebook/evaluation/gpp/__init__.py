"""The experiments of the chapters on Gaussian Process Probes."""
