ranktape_library(
  check
  SOURCES absences.cpp blind_spots.cpp check.cpp deadlock_report.cpp deadlocks.cpp disagreement.cpp
          evidence.cpp exception_report.cpp failures.cpp groups.cpp history.cpp layouts.cpp
          mismatch_report.cpp mismatches.cpp model_changes.cpp parting.cpp render_json.cpp
          render_text.cpp report.cpp setup.cpp sharded_layout.cpp sharding.cpp sharding_report.cpp
          sites.cpp timeline.cpp unwinding.cpp waits.cpp
          words.cpp
  USES sim traces fmt::fmt nlohmann_json::nlohmann_json)
# What `diff`, `explain` and `watch` print.
target_sources(check PRIVATE text_page.cpp)

ranktape_test(check_test SOURCES calls_test.cpp models_test.cpp ranks_test.cpp sharding_test.cpp USES check)
ranktape_test(output_test SOURCES render_test.cpp USES check)
