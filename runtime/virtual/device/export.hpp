#pragma once

// Marks an entry point that the job calls in place of NVIDIA's.
#define RANKTAPE_DEVICE_API extern "C" __attribute__((visibility("default")))
