#include <utility>

#include "cuda/face.h"

namespace {

thread_local cudaError_t last_error = cudaSuccess;

struct ErrorText {
  cudaError_t error;
  const char* name;
  const char* text;
};

ErrorText Describe(cudaError_t error) {
#define STANDIN_ROW(name, number, text) {name, #name, text},
  static constexpr ErrorText kTexts[] = {STANDIN_CUDA_ERRORS(STANDIN_ROW)};
#undef STANDIN_ROW
  for (const ErrorText& row : kTexts) {
    if (row.error == error) return row;
  }
  return {error, "unrecognized error code", "unrecognized error code"};
}

}  // namespace

cudaError_t reprise::standin::Finish(cudaError_t error) {
  if (error != cudaSuccess && error != cudaErrorNotReady) last_error = error;
  return error;
}

cudaError_t cudaGetLastError() { return std::exchange(last_error, cudaSuccess); }
cudaError_t cudaPeekAtLastError() { return last_error; }
const char* cudaGetErrorName(cudaError_t error) { return Describe(error).name; }
const char* cudaGetErrorString(cudaError_t error) { return Describe(error).text; }
