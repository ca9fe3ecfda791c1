"""The application on top of `probebook`: users' rows, the commands, and the building of the book.

It has no public names of its own. Start reading at `cli`, or at `book.build`.
"""
