"""Results for people: terminal text, progress and plots."""
