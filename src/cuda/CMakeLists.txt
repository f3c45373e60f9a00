set(plugins "${PROJECT_BINARY_DIR}/lib/reprise")

reprise_add_plugin(reprise_cuda_driver reprise_cuda_driver "${plugins}" ${REPRISE_GPU_DRIVER_SOURCES})
target_include_directories(reprise_cuda_driver PRIVATE .)
target_link_libraries(reprise_cuda_driver PRIVATE CUDA::cudart)
install(TARGETS reprise_cuda_driver LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/reprise)
add_dependencies(reprise_runtime reprise_cuda_driver)

if(NOT REPRISE_BUILD_OPS)
  return()
endif()

# These need compute capability 9.0, whatever the portable kernels are built for.
add_library(reprise_cuda_tuned OBJECT kernels/decode_step.cu kernels/flash_attention.cu)
reprise_configure_target(reprise_cuda_tuned)
reprise_configure_cuda_target(reprise_cuda_tuned)
set_target_properties(reprise_cuda_tuned PROPERTIES CUDA_ARCHITECTURES 90 CUDA_VISIBILITY_PRESET hidden)

reprise_add_plugin(reprise_cuda_kernels reprise_cuda_kernels "${plugins}" ${REPRISE_GPU_HOST_SOURCES}
                   ${REPRISE_GPU_KERNEL_SOURCES})
reprise_configure_cuda_target(reprise_cuda_kernels)
target_include_directories(reprise_cuda_kernels PRIVATE .)
target_compile_definitions(reprise_cuda_kernels PRIVATE REPRISE_HAVE_TUNED_KERNELS)
target_link_libraries(reprise_cuda_kernels PRIVATE reprise_cuda_tuned CUDA::cublas)
install(TARGETS reprise_cuda_kernels LIBRARY DESTINATION ${CMAKE_INSTALL_LIBDIR}/reprise)
add_dependencies(reprise_ops reprise_cuda_kernels)
