"""The scripts behind `probebook record`, which made the recordings that the book reads."""
