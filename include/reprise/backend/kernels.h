// The interface that a back end's kernel plug-in implements. The operator layer has checked every
// argument, and never launches an empty problem. Strides count elements, and sums are fp32.
// What each operator computes is stated in its header under reprise/ops/.
// Lifetime, threads and capture: parameters are plain values that own nothing, Kernel says how they
// are launched, and the other headers here hold only such values and pure functions.
#ifndef REPRISE_BACKEND_KERNELS_H_
#define REPRISE_BACKEND_KERNELS_H_

#include <cstddef>
#include <cstdint>

#include "reprise/backend/kernels/attention.h"
#include "reprise/backend/kernels/expert.h"
#include "reprise/backend/kernels/int8.h"
#include "reprise/backend/kernels/linear.h"
#include "reprise/backend/kernels/product.h"
#include "reprise/backend/kernels/recurrent.h"
#include "reprise/backend/kernels/selection.h"
#include "reprise/backend/kernels/tensor.h"

namespace reprise::backend {

// Raised whenever KernelTable, or a type that it uses, changes.
inline constexpr int kKernelsVersion = 6;

struct EmbedParams {
  DType dtype;
  int64_t rows, width;
  const int32_t* tokens;
  const void* table;
  int64_t vocabulary;
  const int32_t* positions;  // Null, like position_table, when there is none.
  const void* position_table;
  int64_t position_count;
  Rows out;
  EncodedWeight encoded = {};  // Holds the table where `table` is null.
};

struct FillNormalParams {
  DType dtype;
  int64_t count;
  void* data;
  uint64_t seed;
  float mean, deviation;
};

struct ChecksumParams {
  const void* data;  // 16-byte aligned.
  size_t bytes;      // A multiple of 16, and perhaps 0.
  uint32_t* result;
};

struct KernelTable : AttentionKernels,
                     ExpertKernels,
                     Int8Kernels,
                     LinearKernels,
                     ProductKernels,
                     RecurrentKernels,
                     SelectionKernels,
                     TensorKernels {
  Kernel<EmbedParams> embed;
  Kernel<FillNormalParams> fill_normal;
  Kernel<ChecksumParams> checksum;
};

// For kernels that need something made before a capture, such as a BLAS handle with scratch of its
// own. It is used on devices with Feature::kUnprovenCapture. Graphs that share a state never run
// at once.
struct CaptureSetUp {
  // Readies `*state` for a capture that is about to begin on the context's stream, and first makes
  // it if it is null. Null: no kernel needs a state.
  Result (*prepare)(const KernelContext&, void** state) = nullptr;
  // Called once no graph that was captured with `state` can run.
  void (*release)(void* state) = nullptr;
};

struct Kernels {
  KernelTable portable;
  KernelTable tuned;  // Tried first, unless REPRISE_KERNELS=portable.
  CaptureSetUp capture;
};

}  // namespace reprise::backend

// The entry point of libreprise_<backend>_kernels.so. Never freed; null for another `version`.
extern "C" __attribute__((visibility("default"))) const reprise::backend::Kernels*
RepriseGetKernels(int version);

#endif  // REPRISE_BACKEND_KERNELS_H_
