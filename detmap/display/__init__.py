"""Results for people: the terminal, notebooks and charts."""
