"""The service behind a PACS. A slide passes through `intake`, `jobs` and `reports`, in that order."""
