# Absolute paths, because the targets belong to other directories.
set(driver_sources driver.cc host_limits.cc stream.cc team.cc topology.cc)
list(TRANSFORM driver_sources PREPEND "${CMAKE_CURRENT_SOURCE_DIR}/")
target_sources(reprise_runtime PRIVATE ${driver_sources})

if(REPRISE_BUILD_OPS)
  file(GLOB kernel_sources CONFIGURE_DEPENDS kernels/*.cc)
  add_library(reprise_cpu_kernels OBJECT ${kernel_sources})
  reprise_configure_target(reprise_cpu_kernels)
  # Highway includes each file again for every instruction set, so they cannot be joined.
  set_target_properties(reprise_cpu_kernels PROPERTIES CXX_VISIBILITY_PRESET hidden UNITY_BUILD OFF)
  target_link_libraries(reprise_cpu_kernels PRIVATE reprise::runtime PkgConfig::reprise_highway)
  target_sources(reprise_ops PRIVATE $<TARGET_OBJECTS:reprise_cpu_kernels>)
  # Allowed, as the target belongs to another directory, by policy CMP0079.
  target_link_libraries(reprise_ops PRIVATE PkgConfig::reprise_highway)
endif()
