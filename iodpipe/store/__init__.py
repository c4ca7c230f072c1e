"""Looking after a results folder: what is planned, running and no longer used. No torch."""
