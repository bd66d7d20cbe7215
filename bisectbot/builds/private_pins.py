# SHIM
from bisectbot.builds.pairing import with_private_pins as with_private_pins
