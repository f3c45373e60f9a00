# The real cuda plug-in sources, built by the host compiler against the stand-in SDK.

# Compiles a target's .cu files as C++. The property is set for the calling directory only.
function(reprise_use_standin target)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cu$")
  set_source_files_properties(${sources} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS "-xc++;-O1")
  target_link_libraries(${target} PRIVATE reprise_standin_cuda)
endfunction()

function(reprise_add_standin_plugin part)
  set(target reprise_standin_${part})
  reprise_add_plugin(${target} reprise_cuda_${part} "${REPRISE_STANDIN_PLUGINS}" ${ARGN})
  target_include_directories(${target} PRIVATE "${PROJECT_SOURCE_DIR}/src/cuda")
  reprise_use_standin(${target})
  add_dependencies(reprise_test_support ${target})
endfunction()

reprise_add_standin_plugin(driver ${REPRISE_GPU_DRIVER_SOURCES})
if(REPRISE_BUILD_OPS)
  reprise_add_standin_plugin(kernels ${REPRISE_GPU_HOST_SOURCES} ${REPRISE_GPU_KERNEL_SOURCES})
endif()
