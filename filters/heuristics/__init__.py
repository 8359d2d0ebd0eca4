"""The heuristic rule sets of Gopher, C4 and FineWeb."""
