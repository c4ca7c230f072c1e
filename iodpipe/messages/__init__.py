"""What the user is told: errors, progress and tables."""
