"""What a run leaves on disk, and how it is read. docs/formats.md describes the files."""
