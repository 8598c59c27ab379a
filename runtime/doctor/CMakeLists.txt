ranktape_library(doctor SOURCES advice.cpp survey.cpp USES launch replay_gpu)
target_link_libraries(doctor PRIVATE nvidia_headers)

ranktape_test(doctor_test SOURCES advice_test.cpp USES doctor)
