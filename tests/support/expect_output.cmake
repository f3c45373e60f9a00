# Runs PROGRAM on the device under test, and checks that its output matches the regex EXPECTED.
execute_process(COMMAND "${PROGRAM}" "$ENV{REPRISE_TEST_DEVICE}" RESULT_VARIABLE result
                OUTPUT_VARIABLE output ERROR_VARIABLE errors)
if(errors MATCHES "^no device " AND NOT DEFINED ENV{REPRISE_TEST_REQUIRE_DEVICE})
  # A script cannot choose its exit status, so CTest looks for these words.
  message("SKIPPED SCRIPT: ${errors}")
elseif(errors MATCHES " has no graphs" AND NOT DEFINED ENV{REPRISE_TEST_REQUIRE_GRAPHS})
  message("SKIPPED SCRIPT: ${errors}")
elseif(NOT result EQUAL 0 OR NOT output MATCHES "${EXPECTED}")
  message(FATAL_ERROR "expected \"${EXPECTED}\", got status ${result} and:\n${output}${errors}")
endif()
