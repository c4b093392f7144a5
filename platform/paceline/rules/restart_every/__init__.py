"""Start a fresh process after so many retrainings. The commands that retrain apply it, not the probe."""
