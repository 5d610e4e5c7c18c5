"""From bytes to columns: JSON, lines of text, delimited tables and XML."""
