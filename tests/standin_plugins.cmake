# The real plug-in sources, built against the stand-in SDKs.

# The cuda plug-ins are built here, by the host compiler alone, so clang-tidy can read the kernels.
_reprise_probe_signatures(cuda standin_forms
                          INCLUDES "${PROJECT_SOURCE_DIR}/src/cuda" "${REPRISE_STANDIN_SDKS}/cuda/include")

function(reprise_add_standin_plugin part)
  set(target reprise_standin_${part})
  set(kernels ${ARGN})
  list(FILTER kernels INCLUDE REGEX "\\.cu$")
  set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "-xc++;-O1")
  reprise_add_plugin(${target} reprise_cuda_${part} "${REPRISE_STANDIN_PLUGINS}" ${ARGN})
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}/src/cuda")
  target_compile_definitions(${target} PRIVATE ${standin_forms})
  target_link_libraries(${target} PRIVATE reprise_standin_cuda)
  add_dependencies(reprise_test_support ${target})
endfunction()

_reprise_gpu_sources(driver sources)
reprise_add_standin_plugin(driver ${sources})
set(parts driver)
if(REPRISE_BUILD_OPS)
  _reprise_gpu_sources(host sources)
  _reprise_gpu_sources(device device_sources)
  reprise_add_standin_plugin(kernels ${sources} ${device_sources})
  reprise_add_standin_plugin(collectives "${PROJECT_SOURCE_DIR}/src/gpu/collectives.cc")
  target_compile_definitions(reprise_standin_collectives PRIVATE REPRISE_GPU_CCL=nccl
                             REPRISE_GPU_CCL_LEVEL=3)
  target_link_libraries(reprise_standin_collectives PRIVATE reprise_standin_cuda_collectives)
  list(APPEND parts kernels collectives)
endif()
if(TARGET reprise_mpi_transport)
  file(MAKE_DIRECTORY "${REPRISE_STANDIN_PLUGINS}")
  file(CREATE_LINK ../../lib/reprise/libreprise_mpi_transport.so
       "${REPRISE_STANDIN_PLUGINS}/libreprise_mpi_transport.so" SYMBOLIC)
endif()

# How a test configures another project with this one's tools and libraries.
set(REPRISE_SAME_TOOLS "${PROJECT_BINARY_DIR}/standin/same_tools.cmake")
set(settings "")
foreach(variable CMAKE_C_COMPILER CMAKE_CXX_COMPILER CMAKE_CXX_COMPILER_LAUNCHER CMAKE_CXX_FLAGS
                 CMAKE_MAKE_PROGRAM CMAKE_PREFIX_PATH absl_DIR spdlog_DIR)
  string(APPEND settings "set(${variable} [==[${${variable}}]==] CACHE STRING \"\" FORCE)\n")
endforeach()
reprise_write_file("${REPRISE_SAME_TOOLS}" "${settings}")

# The other vendors' are built as a user would: by configuring this project once their SDKs exist.
# Each of the SDKS then gets a folder that holds links to its own plug-ins alone.
include(ExternalProject)
add_custom_target(reprise_standin_plugins ALL)
function(reprise_add_standin_tree name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SDKS;OPTIONS")
  set(tree "${PROJECT_BINARY_DIR}/standin/trees/${name}")
  set(targets "")
  foreach(sdk IN LISTS arg_SDKS)
    string(REGEX REPLACE "[0-9]" "" backend ${sdk})
    file(MAKE_DIRECTORY "${PROJECT_BINARY_DIR}/standin/${sdk}")
    foreach(part IN LISTS parts)
      list(APPEND targets reprise_${backend}_${part})
      set(file libreprise_${backend}_${part}.so)
      file(CREATE_LINK "../trees/${name}/lib/reprise/${file}"
           "${PROJECT_BINARY_DIR}/standin/${sdk}/${file}" SYMBOLIC)
    endforeach()
  endforeach()
  ExternalProject_Add(reprise_standin_tree_${name}
    SOURCE_DIR "${PROJECT_SOURCE_DIR}" BINARY_DIR "${tree}" PREFIX "${tree}-steps"
    DEPENDS reprise_standin_sdks BUILD_ALWAYS ON INSTALL_COMMAND ""
    CMAKE_ARGS -C "${REPRISE_SAME_TOOLS}" -DCMAKE_EXPORT_COMPILE_COMMANDS=ON -DREPRISE_BUILD_TESTS=OFF
               -DREPRISE_BUILD_DECODE=OFF -DREPRISE_BUILD_OPS=${REPRISE_BUILD_OPS}
               -DREPRISE_WARNINGS_AS_ERRORS=${REPRISE_WARNINGS_AS_ERRORS} -DREPRISE_WITH_CUDA=OFF
               -DREPRISE_WITH_MPI=OFF ${arg_OPTIONS}
    BUILD_COMMAND "${CMAKE_COMMAND}" --build . --parallel 2 --target ${targets})
  add_dependencies(reprise_standin_plugins reprise_standin_tree_${name})
endfunction()

reprise_add_standin_tree(three SDKS corex musa4 qy OPTIONS
  -DREPRISE_WITH_COREX=ON "-DCOREX_ROOT=${REPRISE_STANDIN_SDKS}/corex"
  -DREPRISE_WITH_MUSA=ON "-DMUSA_ROOT=${REPRISE_STANDIN_SDKS}/musa4"
  -DREPRISE_WITH_QY=ON "-DQY_ROOT=${REPRISE_STANDIN_SDKS}/qy")
reprise_add_standin_tree(musa5 SDKS musa5 OPTIONS
  -DWITH_ILUVATAR=OFF -DWITH_QY=OFF -DWITH_MOORE=ON "-DMUSA_ROOT=${REPRISE_STANDIN_SDKS}/musa5")
