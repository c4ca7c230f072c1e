"""Data sets, images and tables. No torch."""
