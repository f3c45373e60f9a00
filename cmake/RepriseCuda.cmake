# Finds the CUDA toolkit and sets REPRISE_HAVE_CUDA.
set(REPRISE_HAVE_CUDA OFF)
if(NOT REPRISE_WITH_CUDA)
  return()
endif()

if(CMAKE_VERSION VERSION_LESS 3.18)
  set(missing "it needs CMake 3.18 or later")
else()
  find_package(CUDAToolkit 11.8 QUIET)
  if(NOT CUDAToolkit_FOUND OR NOT TARGET CUDA::cublas)
    string(CONCAT missing "no CUDA toolkit 11.8 or later with cuBLAS was found in CUDAToolkit_ROOT, "
           "CUDA_PATH, PATH or /usr/local/cuda")
  endif()
endif()
if(missing)
  if(NOT REPRISE_WITH_CUDA STREQUAL "AUTO")
    message(FATAL_ERROR "REPRISE_WITH_CUDA is ON, but ${missing}")
  endif()
  message(STATUS "Reprise: no cuda plug-in, because ${missing}")
  _reprise_set(cuda SEARCHED TRUE)
  return()
endif()

if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX})
  set(CMAKE_CUDA_COMPILER "${CUDAToolkit_NVCC_EXECUTABLE}")
endif()
# Machine code for Hopper, and PTX that the driver compiles for any other card.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(CMAKE_CUDA_ARCHITECTURES "75-virtual;90-real" CACHE STRING "Targets of the portable kernels")
endif()
enable_language(CUDA)
set(REPRISE_HAVE_CUDA ON)
message(STATUS "Reprise: the cuda plug-in uses CUDA ${CUDAToolkit_VERSION}")
# reprise_add_kernels takes the same toolkit.
get_filename_component(root "${CUDAToolkit_BIN_DIR}" DIRECTORY)
_reprise_use_sdk(cuda "${root}" "${CUDA_cudart_LIBRARY}" "${CUDA_cublas_LIBRARY}")

# Compiles a target's .cu files as C++17, against the shared runtime library.
function(reprise_configure_cuda_target target)
  set_target_properties(${target} PROPERTIES CUDA_STANDARD 17 CUDA_STANDARD_REQUIRED ON
                        CUDA_RUNTIME_LIBRARY None)
  target_link_libraries(${target} PRIVATE CUDA::cudart)
  if(REPRISE_WARNINGS_AS_ERRORS)
    target_compile_options(${target} PRIVATE $<$<COMPILE_LANGUAGE:CUDA>:--Werror=all-warnings>)
  endif()
endfunction()
