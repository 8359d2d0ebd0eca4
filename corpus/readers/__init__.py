"""Discovery and parsing of user-supplied input files."""
