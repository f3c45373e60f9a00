#include <cuda_runtime.h>
#include <gtest/gtest.h>

#include <cstdio>

int main(int argc, char** argv) {
  // A forked child has neither a CUDA context nor stream threads.
  testing::FLAGS_gtest_death_test_style = "threadsafe";
  testing::InitGoogleTest(&argc, argv);
  int count = 0;
  const cudaError_t error = cudaGetDeviceCount(&count);
  if (error == cudaErrorNoDevice || error == cudaErrorInsufficientDriver ||
      error == cudaErrorStubLibrary) {
    std::fprintf(stderr, "Skipped: there is no GPU (%s)\n", cudaGetErrorName(error));
    return 77;
  }
  return RUN_ALL_TESTS();
}
