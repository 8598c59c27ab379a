# What find_package(ranktape) gives: the machine, the checker and the generators of jobs.
include(CMakePackageConfigHelpers)

set(package_dir lib/cmake/ranktape)
set(libraries traces_events traces_writer traces sim check jobs)
add_dependencies(product ${libraries})
foreach(library ${libraries})
  target_compile_features(${library} INTERFACE $<INSTALL_INTERFACE:cxx_std_20>)
endforeach()

install(TARGETS ${libraries} EXPORT ranktape
        ARCHIVE DESTINATION ${RANKTAPE_PARTS_DIR} COMPONENT development
        INCLUDES DESTINATION include/ranktape)
install(DIRECTORY traces sim check DESTINATION include/ranktape COMPONENT development
        FILES_MATCHING PATTERN "*.hpp" PATTERN "test_*" EXCLUDE PATTERN import EXCLUDE)
install(DIRECTORY properties/jobs DESTINATION include/ranktape/properties COMPONENT development
        FILES_MATCHING PATTERN "*.hpp" PATTERN generators.cpp)
install(EXPORT ranktape NAMESPACE ranktape:: FILE ranktape-targets.cmake
        DESTINATION ${package_dir} COMPONENT development)

write_basic_package_version_file(ranktape-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES cmake/ranktape-config.cmake ${PROJECT_BINARY_DIR}/ranktape-config-version.cmake
        DESTINATION ${package_dir} COMPONENT development)
install(FILES LICENSE NOTICE DESTINATION share/doc/ranktape)
