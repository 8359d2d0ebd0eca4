"""What the user asked for: options, the recipe and the input files. Nothing here needs Spark."""
