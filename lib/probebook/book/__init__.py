"""From notebooks to the book: what chapters display, and how they are run and rendered."""
