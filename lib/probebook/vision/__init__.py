"""Images for the GPP chapters, the networks that embed them, and their recordings."""
