"""The quality classifier: its features, model file and training, and the rules that use its scores."""
