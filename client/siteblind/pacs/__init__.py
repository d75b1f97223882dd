"""The gateway: slides arrive from a PACS, are scored once, and their results go back."""
