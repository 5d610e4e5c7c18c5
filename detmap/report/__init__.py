"""An evaluation as plots, and as an HTML page."""
