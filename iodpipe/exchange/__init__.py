"""Models and labels from and for other tools."""
