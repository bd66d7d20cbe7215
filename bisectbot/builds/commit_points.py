# SHIM
from bisectbot.builds.point_resolver import CommitPoints as CommitPoints
