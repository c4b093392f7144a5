"""Start a measured process, and hand its probe the instruments and the settings."""
