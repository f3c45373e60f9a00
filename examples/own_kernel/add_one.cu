// One source for every vendor.
#include "add_one.h"
#include "reprise/kernel.h"

namespace {

__global__ void AddOne(float* values, int count) {
  const int i = static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
  if (i < count) values[i] += 1;
}

}  // namespace

reprise::backend::Result LaunchAddOne(void* stream, float* values, int count) {
  constexpr int kThreads = 128;  // A whole number of warps on every device.
  return reprise::gpu::Launch(AddOne, (count + kThreads - 1) / kThreads, kThreads, stream, values,
                              count);
}
