"""A program that launches one CUDA kernel through the driver API. nvidia-smi can work even where this fails."""

import ctypes

_KERNEL = b".version 6.0\n.target sm_50\n.address_size 64\n.visible .entry nothing() { ret; }\n"


def _launch() -> None:
    driver = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *arguments: object) -> None:
        if error := getattr(driver, name)(*arguments):
            raise SystemExit(f"{name} gave CUDA error {error}")

    context, module, kernel = (ctypes.c_void_p() for _ in range(3))
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuModuleLoadData", ctypes.byref(module), _KERNEL)
    call("cuModuleGetFunction", ctypes.byref(kernel), module, b"nothing")
    call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, None, None)
    call("cuCtxSynchronize")


if __name__ == "__main__":
    _launch()
