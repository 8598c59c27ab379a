# The model does not link `sim`, so it cannot borrow from it. It sees its headers for Rules alone.
ranktape_library(reference_model SOURCES reference_model.cpp reference_pairing.cpp scenario.cpp
                 USES traces_events fmt::fmt)
target_include_directories(reference_model PUBLIC ${PROJECT_BINARY_DIR}/include/sim)

ranktape_library(model_scenarios SOURCES generators.cpp machine_run.cpp
                 USES reference_model sim rapidcheck)

ranktape_test(properties_test SOURCES machine_agrees_test.cpp USES model_scenarios)
