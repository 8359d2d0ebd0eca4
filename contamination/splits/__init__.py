"""The clean and dirty splits of each benchmark, with the status of each example."""
