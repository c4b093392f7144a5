"""The instruments that several rules or the analysis read. Each file has one `Instrument` and its events."""
