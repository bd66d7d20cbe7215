# SHIM
from bisectbot.index.metadata import repository_among as repository_among
