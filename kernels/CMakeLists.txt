ranktape_library(kernels SOURCES reduce.cpp)
# -O3 vectorises the loops. Fused multiply-adds would make results depend on the processor.
target_compile_options(kernels PRIVATE $<$<CONFIG:Release>:-O3> -ffp-contract=off
                                       -fno-trapping-math)

ranktape_library(kernels_fingerprint SOURCES fingerprint.cpp)
target_include_directories(kernels_fingerprint SYSTEM PRIVATE ${HIGHWAY_INCLUDE_DIR})

ranktape_test(kernels_test SOURCES fingerprint_test.cpp reduce_test.cpp
              USES kernels kernels_fingerprint)
