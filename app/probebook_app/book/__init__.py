"""Execute the chapters and render the book. Start reading at `build`."""
