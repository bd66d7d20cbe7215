# SHIM
from bisectbot.repro.source import Header as Header
from bisectbot.repro.source import read_header as read_header
