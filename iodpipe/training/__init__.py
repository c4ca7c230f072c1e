"""From a label table to a model."""
