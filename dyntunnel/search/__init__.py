"""The search: its driver, goals, runners, checkpoints, diagnostics and result."""
