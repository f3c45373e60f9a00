# Headers and the CMake package. Targets are installed where they are defined. Nothing in an install
# names its prefix, so it can be moved.
include(CMakePackageConfigHelpers)

set(package_dir "${CMAKE_INSTALL_LIBDIR}/cmake/reprise")
install(DIRECTORY "${PROJECT_SOURCE_DIR}/include/reprise" DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES "${PROJECT_SOURCE_DIR}/LICENSE" DESTINATION ${CMAKE_INSTALL_DOCDIR})
install(EXPORT reprise NAMESPACE reprise:: FILE reprise-targets.cmake DESTINATION "${package_dir}")

# What reprise_add_kernels and reprise_add_backend need.
install(FILES cmake/RepriseBackend.cmake cmake/RepriseDeviceCompiler.cmake cmake/RepriseKernels.cmake
              cmake/RepriseSdk.cmake DESTINATION "${package_dir}")
install(DIRECTORY cmake/vendors DESTINATION "${package_dir}")
install(DIRECTORY src/gpu DESTINATION ${CMAKE_INSTALL_DATADIR}/reprise
        PATTERN CMakeLists.txt EXCLUDE PATTERN count_devices.cc EXCLUDE)

configure_package_config_file("${PROJECT_SOURCE_DIR}/cmake/reprise-config.cmake.in"
  "${PROJECT_BINARY_DIR}/package/reprise-config.cmake" INSTALL_DESTINATION "${package_dir}"
  PATH_VARS CMAKE_INSTALL_DATADIR CMAKE_INSTALL_INCLUDEDIR)
write_basic_package_version_file("${PROJECT_BINARY_DIR}/package/reprise-config-version.cmake"
  COMPATIBILITY SameMinorVersion)
install(DIRECTORY "${PROJECT_BINARY_DIR}/package/" DESTINATION "${package_dir}")
