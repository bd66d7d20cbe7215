"""One function for each command, from the user's request to the result."""
