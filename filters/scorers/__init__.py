"""Quality models from other libraries: fastText files and Hugging Face sequence classifiers."""
