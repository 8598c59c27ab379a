ranktape_library(
  traces_import
  SOURCES alignment.cpp dump.cpp dump_job.cpp file_names.cpp json.cpp log.cpp log_jobs.cpp
          log_lines.cpp lowering.cpp open.cpp operations.cpp pickle.cpp ring.cpp stream.cpp tree.cpp
          watchdog_job.cpp
  USES traces fmt::fmt simdjson::simdjson ${z_LIBRARY})
set_source_files_properties(stream.cpp PROPERTIES COMPILE_DEFINITIONS ZLIB_CONST)
