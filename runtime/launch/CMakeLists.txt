ranktape_library(
  launch
  SOURCES follower.cpp job_environment.cpp launch.cpp process_tree.cpp scratch.cpp trace_folder.cpp virtual_watch.cpp
          sight/lookout.cpp sight/native_stack.cpp sight/native_thread.cpp sight/place.cpp
          sight/python_code.cpp sight/python_layout.cpp sight/python_stack.cpp
          sight/remote_process.cpp sight/tape_tail.cpp
  USES check coordinator ${LIBDW_LIBRARIES})
target_sources(launch PRIVATE size_limit.cpp status_display.cpp watch.cpp)
target_sources(launch PRIVATE installation.cpp)
target_compile_definitions(launch PRIVATE RANKTAPE_PARTS_DIR="${RANKTAPE_PARTS_DIR}")

ranktape_test(launch_test SOURCES follower_test.cpp trace_folder_test.cpp USES launch)
