"""Push a model's states along a direction while it runs. Start reading at `hooks`."""
