# Programs that the end-to-end tests run. They are built as a user's are: against the real
# libraries, with none of our code, and with the debug information that findings cite.
file(GLOB sources CONFIGURE_DEPENDS programs/*.cpp)
add_custom_target(test_programs)
foreach(source ${sources})
  get_filename_component(name ${source} NAME_WE)
  add_executable(program_${name} ${source})
  target_compile_options(program_${name} PRIVATE -g -O0)
  target_include_directories(program_${name} PRIVATE ${PROJECT_SOURCE_DIR})
  target_link_libraries(program_${name} PRIVATE ranktape_options nvidia_libraries ${CMAKE_DL_LIBS})
  set_target_properties(program_${name} PROPERTIES OUTPUT_NAME ${name} RUNTIME_OUTPUT_DIRECTORY
                                                   ${CMAKE_CURRENT_BINARY_DIR}/programs)
  add_dependencies(test_programs program_${name})
endforeach()

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/gpu/CMakeLists.txt)
  add_subdirectory(gpu)
endif()
