"""Writers. Each is a module with `write(export) -> Written`, and a row in `keywords.WRITERS`."""
