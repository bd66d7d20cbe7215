# SHIM
from bisectbot.builds.timeline import Indexes as Indexes
