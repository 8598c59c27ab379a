add_executable(ranktape check.cpp command.cpp diff.cpp explain.cpp main.cpp record.cpp replay.cpp
                        show.cpp watch.cpp)
target_sources(ranktape PRIVATE replay_gpu.cpp)
target_sources(ranktape PRIVATE generate.cpp)
target_link_libraries(ranktape PRIVATE jobs)
target_sources(ranktape PRIVATE doctor.cpp mistyped.cpp)
target_link_libraries(ranktape PRIVATE doctor)
ranktape_expose_folder(ranktape PRIVATE)
target_link_libraries(ranktape PRIVATE launch replay traces_import CLI11::CLI11)
# Optimising the option parser takes most of the build, and gains nothing.
target_compile_options(ranktape PRIVATE -O0)
# Of a template's copies the linker keeps the first, so those of the hot libraries must precede ours.
foreach(library traces_events traces sim check replay_cut)
  list(APPEND hot_libraries $<TARGET_FILE:${library}>)
endforeach()
list(JOIN hot_libraries "," hot_libraries)
target_link_options(ranktape PRIVATE "LINKER:--whole-archive,${hot_libraries},--no-whole-archive")
set_target_properties(ranktape PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
add_dependencies(ranktape ranktape_record ranktape_virtual)
set_target_properties(ranktape PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON) # for CMAKE_PREFIX_PATH
install(TARGETS ranktape RUNTIME DESTINATION bin)

target_sources(ranktape PRIVATE export.cpp replay_cuts.cpp shrink.cpp)
target_link_libraries(ranktape PRIVATE replay_reproducer replay_shrink)

target_sources(ranktape PRIVATE junit_option.cpp output_file.cpp report.cpp)
target_link_libraries(ranktape PRIVATE views)
