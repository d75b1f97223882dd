"""The backend that runs our engines inside Triton's process. `entry.c` starts Python there, on `__main__.py`."""
