"""From settings to the jobs that must run, and where their results are kept. No torch."""
