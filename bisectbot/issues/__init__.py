"""Reading a bug report: its script, its points and the failure that it shows. Nothing here does I/O."""
