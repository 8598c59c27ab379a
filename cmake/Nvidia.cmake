# Headers of CUDA and NCCL. The product links neither library: it loads them at run time.
set(RANKTAPE_CUDA_INCLUDE_DIR /usr/local/cuda/include CACHE PATH "CUDA 13 headers")
file(GLOB site_packages ${PROJECT_SOURCE_DIR}/.venv/lib/python3*/site-packages)
set(RANKTAPE_NCCL_INCLUDE_DIR ${site_packages}/nvidia/nccl/include CACHE PATH "nccl.h")
set(RANKTAPE_CUDA12_INCLUDE_DIR
    $ENV{HOME}/.cache/ranktape/venv-cu12/lib/python3.11/site-packages/nvidia/cuda_runtime/include
    CACHE PATH "CUDA 12 headers")
set(RANKTAPE_CUDART_LIBRARY ${site_packages}/nvidia/cu13/lib/libcudart.so.13 CACHE FILEPATH "")
set(RANKTAPE_NCCL_LIBRARY ${site_packages}/nvidia/nccl/lib/libnccl.so.2 CACHE FILEPATH "")
set(RANKTAPE_NVCC /usr/local/cuda/bin/nvcc CACHE FILEPATH "")

add_library(nvidia_headers INTERFACE)
target_include_directories(nvidia_headers SYSTEM INTERFACE ${RANKTAPE_NCCL_INCLUDE_DIR}
                                                           ${RANKTAPE_CUDA_INCLUDE_DIR})

add_library(cuda12_headers INTERFACE)
target_include_directories(cuda12_headers SYSTEM INTERFACE ${RANKTAPE_CUDA12_INCLUDE_DIR})
target_compile_options(cuda12_headers INTERFACE -idirafter ${RANKTAPE_CUDA_INCLUDE_DIR})

# For test programs, which link the real libraries as a user's program does.
add_library(nvidia_libraries INTERFACE)
target_link_libraries(nvidia_libraries INTERFACE nvidia_headers ${RANKTAPE_CUDART_LIBRARY}
                                                 ${RANKTAPE_NCCL_LIBRARY})
