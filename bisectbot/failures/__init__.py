"""What a run did, and whether its failure is the bug. Nothing here starts a process."""
