"""From rows to an activation file. Start reading at `jobs`."""
