# Three layers, so that a job's processes load neither the reader nor the compressor.
ranktape_library(traces_events SOURCES catalog.cpp codec.cpp hash.cpp job.cpp names.cpp
                                       signature.cpp)
target_sources(traces_events PRIVATE injection.cpp)
target_include_directories(traces_events SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})

ranktape_library(traces_writer SOURCES mapped_segment.cpp warning.cpp writer.cpp USES traces_events)

ranktape_library(traces SOURCES folder_writer.cpp json_lines.cpp reader.cpp segment_file.cpp
                                columns.cpp preface.cpp tape_files.cpp trace_builder.cpp
                                long/abridger.cpp long/dropping.cpp long/epochs.cpp
                                long/long_trace.cpp long/sizes.cpp long/survey.cpp
                 USES traces_writer ${ZSTD_LIBRARY} nlohmann_json::nlohmann_json)

target_sources(traces PRIVATE member_runs.cpp progress_meter.cpp)
# Their loops go over every event, and -O2 does not vectorise them.
set_source_files_properties(columns.cpp segment_file.cpp PROPERTIES COMPILE_OPTIONS
                                                                    $<$<CONFIG:Release>:-ftree-vectorize>)

add_subdirectory(import)
add_subdirectory(fuzz)

ranktape_test(traces_test SOURCES injection_test.cpp tape_test.cpp USES traces)
ranktape_test(progress_test SOURCES progress_meter_test.cpp USES traces)
