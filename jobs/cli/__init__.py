"""The command line. Each module defines commands, and imports heavy libraries only when one runs."""
