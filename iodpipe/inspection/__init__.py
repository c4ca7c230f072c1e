"""Looking at label tables. No torch."""
