"""Reports: the section model, its renderers, and the builders that commands share. Nothing here knows a command."""
