# SHIM
from bisectbot.git.history import by_traceback as by_traceback
from bisectbot.git.history import original_of as original_of
from bisectbot.git.history import revert_of as revert_of
