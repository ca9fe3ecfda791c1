"""Images for the GPP chapters, and the networks that embed them."""
