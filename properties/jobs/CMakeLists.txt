ranktape_library(
  jobs
  SOURCES blueprint.cpp call_faults.cpp dumps.cpp faults.cpp grading.cpp model_faults.cpp planter.cpp
          process_faults.cpp program.cpp recording.cpp rehearsal.cpp scenarios.cpp script.cpp
          script_calls.cpp script_model.cpp sizing.cpp training.cpp unstructured.cpp
          vocabulary.cpp writing.cpp
  USES check)

if(RANKTAPE_TESTS)
  ranktape_library(job_generators SOURCES generators.cpp USES jobs rapidcheck)
endif()
