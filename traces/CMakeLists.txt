# What a recorder needs. It is apart from reading so that jobs load no compressor.
ranktape_library(traces_events SOURCES catalog.cpp codec.cpp hash.cpp signature.cpp)
target_include_directories(traces_events SYSTEM PRIVATE ${XXHASH_INCLUDE_DIR})
