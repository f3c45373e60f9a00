// What all kernels share. See reprise/backend/kernels.h.
#ifndef REPRISE_BACKEND_KERNELS_COMMON_H_
#define REPRISE_BACKEND_KERNELS_COMMON_H_

#include <cstddef>
#include <cstdint>

#include "reprise/backend/result.h"
#include "reprise/device_properties.h"
#include "reprise/dtype.h"
#include "reprise/ops/types.h"

namespace reprise::backend {

// Rows of contiguous elements, aligned to the element's size only.
struct Rows {
  void* data = nullptr;
  int64_t stride = 0;
};

struct NormSpec {
  ops::NormKind kind = ops::NormKind::kNone;
  float epsilon = 0;
  const void* weight = nullptr;
  const void* bias = nullptr;  // May be null; always null for kRms.
  float weight_offset = 0;
};

// How a call's rows divide among its sequences.
struct SequenceRows {
  int32_t rows;
  // Null: equally. Otherwise [sequences + 1], and sequence s has the rows from starts[s] up to
  // starts[s + 1]. It is unchecked device data, so kernels clamp it to [0, rows].
  const int32_t* starts;
};

struct KernelContext {
  const DeviceProperties* properties;
  int device;  // Current on the calling thread.
  void* stream;
  // As many bytes as scratch_bytes asked for, 256-byte aligned, holding anything. They are the
  // kernel's in stream order.
  void* scratch;
  void* capture_state = nullptr;  // From CaptureSetUp, in a capture that Reprise began.
};

// `launch` only enqueues, on any thread, copies what it needs from `params`, and may be captured.
template <class Params>
struct Kernel {
  Result (*launch)(const Params&, const KernelContext&) = nullptr;            // Null: absent.
  bool (*accepts)(const Params&, const DeviceProperties&) = nullptr;          // Null: everything.
  size_t (*scratch_bytes)(const Params&, const DeviceProperties&) = nullptr;  // Null: none.
};

}  // namespace reprise::backend

#endif  // REPRISE_BACKEND_KERNELS_COMMON_H_
