# SHIM
from bisectbot.system.files import FileLock as FileLock
from bisectbot.system.files import lock_exclusive as lock_exclusive
from bisectbot.system.files import lock_new as lock_new
from bisectbot.system.files import lock_shared as lock_shared
from bisectbot.system.files import locked as locked
from bisectbot.system.files import machine_lock as machine_lock
