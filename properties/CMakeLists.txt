add_subdirectory(model)

add_executable(census census.cpp tally.cpp listing.cpp census_main.cpp)
ranktape_expose_folder(census PRIVATE)
target_link_libraries(census PRIVATE jobs CLI11::CLI11)
set_source_files_properties(census_main.cpp PROPERTIES COMPILE_OPTIONS -O0)

ranktape_test(jobs_test SOURCES detection_test.cpp files_test.cpp regressions_test.cpp replay_test.cpp
              USES job_generators replay replay_shrink traces_import)

ranktape_test(long_test SOURCES long_test.cpp USES job_generators replay)
ranktape_test(damage_test SOURCES damage_test.cpp USES job_generators)
ranktape_test(wide_test SOURCES wide_test.cpp USES job_generators)
