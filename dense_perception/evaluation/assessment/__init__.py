"""Assessment of a recording log: check results and summary messages."""
