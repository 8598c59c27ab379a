add_subdirectory(model)

add_executable(census census.cpp listing.cpp tally.cpp)
ranktape_expose_folder(census PRIVATE)
target_link_libraries(census PRIVATE jobs CLI11::CLI11)
target_compile_options(census PRIVATE -O0)
