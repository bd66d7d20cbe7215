"""Reading package indexes and the wheels on them, without downloading any."""
