# The model does not link `sim`, so it cannot borrow from it. It sees its headers for Rules alone.
ranktape_library(
  reference_model
  SOURCES reference_communicators.cpp reference_groups.cpp reference_memory.cpp reference_model.cpp
          reference_pairing.cpp reference_plan.cpp reference_world.cpp scenario.cpp
  USES traces_events fmt::fmt)
target_include_directories(reference_model PUBLIC ${PROJECT_BINARY_DIR}/include/sim)

ranktape_library(model_scenarios
                 SOURCES author.cpp generators.cpp machine_run.cpp recording.cpp well_formed.cpp
                 USES reference_model sim rapidcheck)

ranktape_test(properties_test SOURCES machine_agrees_test.cpp reach_test.cpp
              USES model_scenarios replay)
