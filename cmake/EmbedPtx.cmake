# cmake -DPTX=in.ptx -DPTXAS=program -DFUNCTION=name -DOUTPUT=out.cpp -P EmbedPtx.cmake
#
# A driver refuses PTX that is marked with a later version than its own, and nvcc marks all with
# its newest. So this marks the text as CUDA 12.0's and Volta's, and ptxas then fails the build if
# it uses anything later. A stack fails it too: a first launch would have to allocate one (G12).
file(READ ${PTX} text)
string(REGEX REPLACE "\n\\.version [0-9.]+\n\\.target sm_[0-9]+\n" "\n.version 8.0\n.target sm_70\n"
                     marked "${text}")
if(marked STREQUAL text)
  message(FATAL_ERROR "Cannot find the .version and .target of ${PTX}")
endif()
file(WRITE ${OUTPUT}.ptx "${marked}")
foreach(gpu sm_75 sm_80 sm_90 sm_100 sm_120)
  execute_process(COMMAND ${PTXAS} --gpu-name ${gpu} --warn-on-local-memory-usage --warning-as-error
                          ${OUTPUT}.ptx --output-file ${OUTPUT}.${gpu}.cubin
                  COMMAND_ERROR_IS_FATAL ANY)
endforeach()
file(WRITE ${OUTPUT} "namespace ranktape::kernels {
const char* ${FUNCTION}() { return R\"ptx(${marked})ptx\"; }
}
")
