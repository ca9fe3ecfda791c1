"""What each command does. A function's docstring is its help text."""
