"""From a model and images to a table of boxes."""
