"""What every layer may use: limits, the log, text for terminals and threads."""
