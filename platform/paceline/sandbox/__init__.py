"""The sandbox that keeps a trial from changing the user's files or reaching their services.

Files are protected by an overlay mount where the system permits one (`overlay`), and otherwise by redirecting
Python's file operations (`interception`). `choice` picks between the two, and `enter` applies the result.
`network` blocks connections, and `services` turns off experiment trackers and prompts.
"""
