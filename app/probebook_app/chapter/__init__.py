"""What a chapter imports: its `needs`, and the calls in `display` and `plots` that show results."""
