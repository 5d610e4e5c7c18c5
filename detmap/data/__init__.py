"""The tables that every stage passes on, and the options that describe a run."""
