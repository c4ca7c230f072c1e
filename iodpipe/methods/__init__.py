"""Methods, their presets, and the parts that they are made of."""
