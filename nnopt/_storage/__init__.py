"""The archive format, and other libraries' state files."""
