# SHIM
from bisectbot.system.gpu import GpuLeases as GpuLeases
