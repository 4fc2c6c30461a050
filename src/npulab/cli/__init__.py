"""The command line: one thin file for each command, which parses, calls the API and prints."""
