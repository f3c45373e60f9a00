# The stand-in SDK, which README.md describes. It is never installed.
find_package(Boost 1.65 REQUIRED COMPONENTS context)

add_library(reprise_standin_core OBJECT
            core/copies.cc core/devices.cc core/events.cc core/fiber.cc core/gemm.cc core/graphs.cc
            core/grid.cc core/memory.cc core/profile.cc core/queue.cc core/state.cc core/streams.cc)
reprise_configure_target(reprise_standin_core)
target_include_directories(reprise_standin_core PUBLIC . core/include)
target_link_libraries(reprise_standin_core PUBLIC Boost::context Threads::Threads ${CMAKE_DL_LIBS})
target_compile_options(reprise_standin_core PRIVATE -fno-semantic-interposition)

add_library(reprise_standin_cuda SHARED
            cuda/blas.cc cuda/devices.cc cuda/errors.cc cuda/graphs.cc cuda/memory.cc cuda/streams.cc)
reprise_configure_target(reprise_standin_cuda)
target_link_libraries(reprise_standin_cuda PRIVATE reprise_standin_core)
target_include_directories(reprise_standin_cuda SYSTEM PUBLIC cuda/include core/include)
target_compile_features(reprise_standin_cuda PUBLIC cxx_std_17)
# Kernels load vectors through cast pointers, and use `#pragma unroll`.
target_compile_options(reprise_standin_cuda INTERFACE -fno-strict-aliasing -Wno-unknown-pragmas
                       $<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>)
# Stream threads outlive a dlclose.
target_link_options(reprise_standin_cuda PRIVATE LINKER:-z,nodelete LINKER:-Bsymbolic-functions)
set_target_properties(reprise_standin_cuda PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/standin/lib")
set_target_properties(reprise_standin_core reprise_standin_cuda PROPERTIES UNITY_BUILD ON
                      UNITY_BUILD_BATCH_SIZE 0)
