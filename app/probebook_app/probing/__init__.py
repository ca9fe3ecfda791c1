"""The steps of the commands that fit, compare and apply probes, and a user's scores in words."""
