"""One reader for each model format. Each yields a Network."""
