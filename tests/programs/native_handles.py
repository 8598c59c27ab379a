"""Reaches NCCL, CUDA and NVML through their handles (I3), as ctypes wrappers do.

usage: native_handles.py sum|nvml PROGRAM, where PROGRAM is linked against the libraries to use.
"""

import ctypes
import os
import re
import subprocess
import sys
from ctypes import byref, c_float, c_int, c_size_t, c_ulonglong, c_void_p

FLOAT, SUM, DEFAULT_DIRECTION = 7, 0, 4


def load(name):
    listing = subprocess.run(["ldd", sys.argv[2]], capture_output=True, text=True, check=True)
    return ctypes.CDLL(re.search(rf"{name}\S* => (\S+)", listing.stdout)[1])


def ok(status):
    assert status == 0, status


def allocate(cuda, size):
    pointer = c_void_p()
    ok(cuda.cudaMalloc(byref(pointer), c_size_t(size)))
    return pointer


def sum_over_two_gpus():
    cuda, nccl = load("libcudart"), load("libnccl")
    comms = (c_void_p * 2)()
    ok(nccl.ncclCommInitAll(comms, 2, None))
    value = c_float(21)
    ok(nccl.ncclGroupStart())
    for gpu in range(2):
        ok(cuda.cudaSetDevice(gpu))
        data = allocate(cuda, 4)
        ok(cuda.cudaMemcpy(data, byref(value), c_size_t(4), DEFAULT_DIRECTION))
        ok(nccl.ncclAllReduce(data, data, c_size_t(1), FLOAT, SUM, c_void_p(comms[gpu]), None))
    ok(nccl.ncclGroupEnd())
    ok(cuda.cudaMemcpy(byref(value), data, c_size_t(4), DEFAULT_DIRECTION))
    print(value.value)


def choose_by_uuid():
    nvml, cuda = ctypes.CDLL("libnvidia-ml.so.1"), load("libcudart")
    gpu, same, number, minor = c_void_p(), c_void_p(), c_int(), c_int()
    text, pci, memory = ctypes.create_string_buffer(96), (ctypes.c_char * 68)(), (c_ulonglong * 3)()
    ok(nvml.nvmlInit_v2())
    ok(nvml.nvmlDeviceGetCount_v2(byref(number)))
    ok(nvml.nvmlDeviceGetHandleByIndex_v2(number.value - 1, byref(gpu)))
    ok(nvml.nvmlDeviceGetMemoryInfo(gpu, memory))
    ok(nvml.nvmlDeviceGetUUID(gpu, text, len(text)))
    ok(nvml.nvmlDeviceGetHandleByUUID(text, byref(same)))
    ok(nvml.nvmlDeviceGetIndex(same, byref(number)))
    print("index", number.value)

    os.environ["CUDA_VISIBLE_DEVICES"] = text.value.decode()
    ok(cuda.cudaGetDeviceCount(byref(number)))
    print("visible", number.value)
    ok(nvml.nvmlDeviceGetPciInfo_v3(gpu, pci))
    ok(cuda.cudaDeviceGetPCIBusId(text, len(text), 0))
    assert pci.value.lower() == text.value.lower(), (pci.value, text.value)
    allocate(cuda, 1000)
    ok(nvml.nvmlDeviceGetMemoryInfo(gpu, memory))
    print("memory", memory[0] >> 30, memory[0] - memory[1], memory[2])
    ok(nvml.nvmlDeviceGetCudaComputeCapability(gpu, byref(number), byref(minor)))
    print("capability", number.value, minor.value)


{"sum": sum_over_two_gpus, "nvml": choose_by_uuid}[sys.argv[1]]()
