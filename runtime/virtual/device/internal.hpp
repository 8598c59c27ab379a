// What the runtime's and the driver's entry points share beyond device.hpp.
#pragma once

#include <cstddef>

#include "runtime/virtual/device/device.hpp"

namespace ranktape::device {

// cudaSuccess for a visible device. Otherwise it reports why not.
cudaError_t check_visible(int device);

// A primary context holds nothing here, but PyTorch asks whether a device has one.
bool has_context(int device);
void create_context(int device);

std::size_t free_bytes(int device);

// That of the CUDA runtime which the job loaded. The virtual driver claims the same.
int cuda_version();

// The driver numbers its attributes as the runtime does. Features that are not modelled are 0.
int attribute(cudaDeviceAttr which, int device);

// `refuse`, but leaving the runtime's last error alone, as a driver call does.
void explain_refusal(const char* what, const char* way_forward = kLeaveItOut);
// For a kernel without a host twin: a question about it, and its launch.
cudaError_t refuse_kernel(const void* stub);
cudaError_t refuse_launch(const void* stub);

// Python's frameworks check each call and raise its error, so only other programs need telling.
bool is_python();
bool is_first_mention(const char* text);

const char* error_text(cudaError_t error);

}  // namespace ranktape::device
