"""The pipeline's stages. `base` defines their interface, and `registry` lists them in order."""
