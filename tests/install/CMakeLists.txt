# Installs to a scratch prefix, moves it, then builds and runs examples/consumer against it.
set(scratch "${CMAKE_CURRENT_BINARY_DIR}/scratch")
reprise_add_test(install SUITE runtime BACKENDS cpu COMMAND ${CMAKE_COMMAND}
                 "-DSOURCE=${PROJECT_SOURCE_DIR}" "-DBUILD=${PROJECT_BINARY_DIR}" "-DSCRATCH=${scratch}"
                 "-DGENERATOR=${CMAKE_GENERATOR}" "-DCOMPILER=${CMAKE_CXX_COMPILER}"
                 "-DFLAGS=${CMAKE_CXX_FLAGS}" "-DABSL_DIR=${absl_DIR}"
                 -P "${CMAKE_CURRENT_SOURCE_DIR}/install_and_build.cmake")
set_tests_properties(cpu.install PROPERTIES FIXTURES_SETUP installed)

reprise_add_test(installed_consumer SUITE graph BACKENDS cpu standin cuda COMMAND ${CMAKE_COMMAND}
                 "-DPROGRAM=${scratch}/consumer/consumer" "-DEXPECTED=replayed: 4 10.*replayed: 8 20"
                 -P "${REPRISE_EXPECT_OUTPUT}")
set_tests_properties(cpu.installed_consumer standin.installed_consumer cuda.installed_consumer
                     PROPERTIES FIXTURES_REQUIRED installed)
