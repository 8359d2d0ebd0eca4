"""Rewrites a parsed page so that its plain text has the same meaning as its rendering."""
