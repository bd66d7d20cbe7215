"""The steps of a bisection. Each takes the finding of the step before it, and returns its own."""
