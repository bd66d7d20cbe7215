"""Which build to run next, and what the runs prove. No I/O, and no knowledge of wheels."""
