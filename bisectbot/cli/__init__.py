"""The command line: flags, output files and progress."""
