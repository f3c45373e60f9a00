# The manual is checked when the tests run, so that a slip in a page never stops a build.
set(settings "-DSOURCE=${PROJECT_SOURCE_DIR}" "-DSCRATCH=${CMAKE_CURRENT_BINARY_DIR}")
reprise_add_test(docs.names SUITE runtime BACKENDS cpu COMMAND ${CMAKE_COMMAND} ${settings}
                 "-DTOOL=${PROJECT_BINARY_DIR}/bin/reprise" -P "${CMAKE_CURRENT_SOURCE_DIR}/names.cmake")

if(NOT TARGET dlpack::dlpack)
  reprise_skip_test(cpu.docs.code "DLPack's header is missing")
  return()
endif()
# Kernels are compiled as the CUDA stand-in's are, by the host's compiler.
set(includes "$<TARGET_PROPERTY:reprise_decode,INTERFACE_INCLUDE_DIRECTORIES>"
             "$<TARGET_PROPERTY:dlpack::dlpack,INTERFACE_INCLUDE_DIRECTORIES>"
             "${REPRISE_STANDIN_SDKS}/cuda/include" "${PROJECT_SOURCE_DIR}/examples/own_kernel")
separate_arguments(flags UNIX_COMMAND "${CMAKE_CXX_FLAGS}")
file(GENERATE OUTPUT compiler.cmake CONTENT
     "set(compiler [[${CMAKE_CXX_COMPILER};${flags};-I$<JOIN:${includes},;-I>]]
                   [[-DREPRISE_KERNEL_TARGET=\"app\"]])\n")
reprise_add_test(docs.code SUITE runtime BACKENDS cpu COMMAND ${CMAKE_COMMAND} ${settings}
                 -P "${CMAKE_CURRENT_SOURCE_DIR}/code.cmake")
