// Converts between CUDA's types and the core's.
#ifndef REPRISE_TESTS_STANDIN_CUDA_FACE_H_
#define REPRISE_TESTS_STANDIN_CUDA_FACE_H_

#include <cuda_runtime.h>

#include "core/api.h"

namespace reprise::standin {

// Returns `error`, and keeps it as the thread's last error if it is a failure.
cudaError_t Finish(cudaError_t error);
inline cudaError_t Finish(Error error) { return Finish(static_cast<cudaError_t>(error)); }

inline Handle ToHandle(const void* object) { return reinterpret_cast<Handle>(object); }

// Stores the handle that `create` makes: null if it fails.
template <class T, class Create>
cudaError_t FinishCreating(T** object, Create create) {
  if (object == nullptr) return Finish(cudaErrorInvalidValue);
  Handle handle = 0;
  const Error error = create(&handle);
  *object = BitCast<T*>(handle);
  return Finish(error);
}

}  // namespace reprise::standin

#endif  // REPRISE_TESTS_STANDIN_CUDA_FACE_H_
