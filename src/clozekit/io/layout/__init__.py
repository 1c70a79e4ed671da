"""Finding a table's header, and its text and label columns."""
