ranktape_library(kernels SOURCES payload.cpp reduce.cpp reduce_targets.cpp twins.cpp)
target_include_directories(kernels SYSTEM PRIVATE ${HIGHWAY_INCLUDE_DIR})
# -O3 vectorises the loops. Fused multiply-adds would make results depend on the processor.
target_compile_options(kernels PRIVATE $<$<CONFIG:Release>:-O3> -ffp-contract=off
                                       -fno-trapping-math)

# embed_ptx(NAME HEADERS...) compiles NAME.cu into NAME_ptx.cpp. nvcc needs the host's compiler only
# to preprocess, so any version will do.
function(embed_ptx name)
  set(script ${PROJECT_SOURCE_DIR}/cmake/EmbedPtx.cmake)
  add_custom_command(OUTPUT ${name}_ptx.cpp
    COMMAND ${RANKTAPE_NVCC} --ptx -std=c++20 -arch=compute_75 -ccbin ${CMAKE_CXX_COMPILER}
            -allow-unsupported-compiler -I${PROJECT_SOURCE_DIR}
            ${CMAKE_CURRENT_SOURCE_DIR}/${name}.cu -o ${name}.ptx
    COMMAND ${CMAKE_COMMAND} -DPTX=${name}.ptx -DPTXAS=${RANKTAPE_PTXAS}
            -DFUNCTION=${name}_ptx -DOUTPUT=${name}_ptx.cpp -P ${script}
    DEPENDS ${name}.cu ${ARGN} ${script}
    VERBATIM)
endfunction()
embed_ptx(fingerprint fingerprint_grid.hpp fingerprint_terms.hpp)
embed_ptx(replay fingerprint_terms.hpp pacing.hpp payload.hpp reduce.hpp)

ranktape_library(kernels_replay SOURCES ${CMAKE_CURRENT_BINARY_DIR}/replay_ptx.cpp USES kernels)

ranktape_library(kernels_fingerprint
                 SOURCES fingerprint.cpp ${CMAKE_CURRENT_BINARY_DIR}/fingerprint_ptx.cpp)
target_include_directories(kernels_fingerprint SYSTEM PRIVATE ${HIGHWAY_INCLUDE_DIR})

ranktape_test(kernels_test SOURCES fingerprint_test.cpp payload_test.cpp reduce_test.cpp
              USES kernels kernels_fingerprint)
