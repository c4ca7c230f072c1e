"""Settings: the experiment, its recipe and its methods."""
