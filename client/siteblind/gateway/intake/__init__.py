"""Finds new slides, by receiving them with C-STORE or by polling a PACS, and hands them to `jobs.planner`."""
