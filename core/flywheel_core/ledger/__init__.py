"""The hash-chained record of a session, and where sessions are kept."""
