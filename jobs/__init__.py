"""The recipe, the Spark session, the stages in order, resume, the command line and the report."""
