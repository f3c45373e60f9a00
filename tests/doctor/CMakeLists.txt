reprise_add_plugin(reprise_ailing_library ailing "${CMAKE_CURRENT_BINARY_DIR}" ailing_library.cc)
target_link_libraries(reprise_ailing_library PRIVATE reprise::ops ${CMAKE_DL_LIBS})

# A MUSA runtime or plug-in, as far as the loader can tell, that needs a library which is elsewhere.
reprise_write_file("${CMAKE_CURRENT_BINARY_DIR}/nothing.c" "\n")
foreach(name musa musart)
  add_library(reprise_empty_${name} SHARED "${CMAKE_CURRENT_BINARY_DIR}/nothing.c")
  # No real SDK has this version, so none that is installed can answer.
  set_target_properties(reprise_empty_${name} PROPERTIES OUTPUT_NAME ${name} VERSION 100)
  add_library(reprise_needs_${name} MODULE "${CMAKE_CURRENT_BINARY_DIR}/nothing.c")
  target_link_libraries(reprise_needs_${name} PRIVATE -Wl,--no-as-needed reprise_empty_${name})
  set_target_properties(reprise_needs_${name} PROPERTIES SKIP_BUILD_RPATH ON)
endforeach()

reprise_add_test_program(doctor_test device_test.cc isolation_test.cc sdk_test.cc selftest_test.cc
                         symbols_test.cc)
add_dependencies(doctor_test reprise_tool reprise_ailing_library reprise_needs_musa reprise_needs_musart)
target_link_libraries(doctor_test PRIVATE reprise::ops nlohmann_json::nlohmann_json)
target_compile_definitions(doctor_test PRIVATE
  REPRISE_TOOL="$<TARGET_FILE:reprise_tool>" REPRISE_AILING="$<TARGET_FILE:reprise_ailing_library>"
  REPRISE_EMPTY_LIBRARY="$<TARGET_FILE:reprise_empty_musart>"
  REPRISE_NEEDS_MUSA="$<TARGET_FILE:reprise_needs_musa>"
  REPRISE_NEEDS_MUSART="$<TARGET_FILE:reprise_needs_musart>"
  REPRISE_STANDINS="${PROJECT_BINARY_DIR}/standin")

reprise_add_test(doctor SUITE runtime BACKENDS cpu COMMAND doctor_test --gtest_filter=-OnDevice.*)
reprise_add_test(doctor.device SUITE runtime BACKENDS cpu standin cuda
                 COMMAND doctor_test --gtest_filter=OnDevice.*)
