# A project of its own, which uses an installed ranktape. See docs/testing.md.
cmake_minimum_required(VERSION 3.22)
project(ring_schedule CXX)

find_package(ranktape 0.1 REQUIRED COMPONENTS generators)

add_executable(ring_test ring_test.cpp)
target_link_libraries(ring_test PRIVATE ranktape::generators ranktape::check ranktape::sim)

enable_testing()
add_test(NAME ring COMMAND ring_test)
