"""Decides which candidate to run next, and what the runs prove. It does no I/O and knows nothing about wheels."""
