# Absolute paths, because the targets belong to other directories.
set(driver_sources driver.cc host_limits.cc stream.cc team.cc topology.cc)
list(TRANSFORM driver_sources PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/")
target_sources(reprise_runtime PRIVATE ${driver_sources})

if(REPRISE_BUILD_OPS)
  target_sources(reprise_ops PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}/kernels/kernels.cc")
  # Allowed, as the target belongs to another directory, by policy CMP0079.
  target_link_libraries(reprise_ops PRIVATE PkgConfig::highway)
endif()
