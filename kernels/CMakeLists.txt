ranktape_library(kernels SOURCES reduce.cpp)
# -O3 vectorises the loops. Fused multiply-adds would make results depend on the processor.
target_compile_options(kernels PRIVATE $<$<CONFIG:Release>:-O3> -ffp-contract=off
                                       -fno-trapping-math)

ranktape_test(kernels_test SOURCES reduce_test.cpp USES kernels)
