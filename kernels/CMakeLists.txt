ranktape_library(kernels SOURCES reduce.cpp)
# -O3 vectorises the loops. Fused multiply-adds would make results depend on the processor.
target_compile_options(kernels PRIVATE $<$<CONFIG:Release>:-O3> -ffp-contract=off
                                       -fno-trapping-math)

# nvcc needs the host's compiler only to preprocess, so any version will do.
set(embed_ptx ${PROJECT_SOURCE_DIR}/cmake/EmbedPtx.cmake)
add_custom_command(OUTPUT fingerprint_ptx.cpp
  COMMAND ${RANKTAPE_NVCC} --ptx -std=c++17 -arch=compute_75 -ccbin ${CMAKE_CXX_COMPILER}
          -allow-unsupported-compiler -I${PROJECT_SOURCE_DIR}
          ${CMAKE_CURRENT_SOURCE_DIR}/fingerprint.cu -o fingerprint.ptx
  COMMAND ${CMAKE_COMMAND} -DPTX=fingerprint.ptx -DPTXAS=${RANKTAPE_PTXAS}
          -DFUNCTION=fingerprint_ptx -DOUTPUT=fingerprint_ptx.cpp -P ${embed_ptx}
  DEPENDS fingerprint.cu fingerprint_grid.hpp fingerprint_terms.hpp ${embed_ptx}
  VERBATIM)

ranktape_library(kernels_fingerprint
                 SOURCES fingerprint.cpp ${CMAKE_CURRENT_BINARY_DIR}/fingerprint_ptx.cpp)
target_include_directories(kernels_fingerprint SYSTEM PRIVATE ${HIGHWAY_INCLUDE_DIR})

ranktape_test(kernels_test SOURCES fingerprint_test.cpp reduce_test.cpp
              USES kernels kernels_fingerprint)
