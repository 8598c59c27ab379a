set(scripts dom.js findings.js grid.js details.js overview.js lanes.js waits.js layouts.js drift.js
            main.js)
list(JOIN scripts "," script_names)
list(TRANSFORM scripts PREPEND page/)
add_custom_command(
  OUTPUT page_template.cpp
  COMMAND ${CMAKE_COMMAND} -DSCRIPTS=${script_names}
          -DOUTPUT=${CMAKE_CURRENT_BINARY_DIR}/page_template.cpp
          -P ${CMAKE_CURRENT_SOURCE_DIR}/page/embed.cmake
  DEPENDS page/embed.cmake page/page.html page/page.css ${scripts}
  VERBATIM)

ranktape_library(
  views
  SOURCES beginnings.cpp chrome_trace.cpp columns.cpp drift_charts.cpp escapes.cpp junit.cpp lanes.cpp
          layout_tables.cpp page.cpp page_data.cpp page_template.cpp pairing.cpp steps.cpp
          wait_graph.cpp
  USES check)
ranktape_test(views_test SOURCES views_test.cpp USES views jobs)
