"""From the files of a format to one joined dataset."""
