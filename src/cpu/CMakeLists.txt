# Absolute paths, because the targets belong to other directories.
set(driver_sources driver.cc host_limits.cc stream.cc team.cc topology.cc)
list(TRANSFORM driver_sources PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/")
target_sources(reprise_runtime PRIVATE ${driver_sources})
