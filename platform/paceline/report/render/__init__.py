"""Turn a `Report` into terminal text, Markdown, an HTML page or a PNG chart. No renderer knows any command."""
