"""The registry of methods, and a run's plan, checks, folder and logs."""
