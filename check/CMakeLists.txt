ranktape_library(
  check
  SOURCES absences.cpp blind_spots.cpp check.cpp deadlock_report.cpp deadlocks.cpp disagreement.cpp
          evidence.cpp exception_report.cpp failures.cpp groups.cpp history.cpp layouts.cpp
          mismatch_report.cpp mismatches.cpp model_changes.cpp parting.cpp render_json.cpp
          render_text.cpp report.cpp setup.cpp sharded_layout.cpp sharding.cpp sharding_report.cpp
          sites.cpp timeline.cpp unwinding.cpp waits.cpp
          words.cpp
  USES sim traces fmt::fmt nlohmann_json::nlohmann_json)
target_sources(
  check PRIVATE alignment.cpp drift.cpp drift_causes.cpp drift_report.cpp hangs.cpp mismatch_causes.cpp mutual_waits.cpp
                replicas.cpp skipped_passes.cpp slips.cpp stalls.cpp unused_parameters.cpp)
target_sources(check PRIVATE forks.cpp injections.cpp sketch.cpp stale_ids.cpp)
ranktape_test(sketch_test SOURCES sketch_test.cpp USES check)
# For traces that are too long to hold.
target_sources(check PRIVATE histories.cpp long_check.cpp numbers.cpp)
# What this run escaped.
target_sources(check PRIVATE buffer_races.cpp open_waits.cpp race_report.cpp stricter_rules.cpp)
# For dumps and logs.
target_sources(check PRIVATE imported.cpp imported_hangs.cpp standings.cpp)
# What `diff`, `explain` and `watch` print.
target_sources(check PRIVATE course.cpp course_pair.cpp diff.cpp explain.cpp status.cpp
                             spelling.cpp text_page.cpp)
ranktape_test(output_test SOURCES diff_test.cpp render_test.cpp status_test.cpp USES check)

# Each page of docs/codes becomes a string in explain.cpp.
file(GLOB pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/docs/codes/*.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${pages})
set(entries "")
foreach(page ${pages})
  get_filename_component(code ${page} NAME_WE)
  file(READ ${page} text)
  string(APPEND entries "{\"${code}\", R\"page(${text})page\"},\n")
endforeach()
file(CONFIGURE OUTPUT generated/code_pages.inc CONTENT "@entries@" @ONLY)
set_source_files_properties(explain.cpp PROPERTIES INCLUDE_DIRECTORIES
                                                   ${CMAKE_CURRENT_BINARY_DIR}/generated)

ranktape_test(check_test SOURCES calls_test.cpp histories_test.cpp models_test.cpp ranks_test.cpp sharding_test.cpp USES check)
ranktape_test(frameworks_test SOURCES frameworks_test.cpp USES check)
ranktape_test(escapes_test SOURCES races_test.cpp stricter_rules_test.cpp USES check)
