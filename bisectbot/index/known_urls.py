# SHIM
from bisectbot.index.disk_cache import KnownUrls as KnownUrls
