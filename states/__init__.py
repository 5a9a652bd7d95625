"""The pure core: the table, the events, the fold and the limits. No I/O, no clock, no SDK."""
