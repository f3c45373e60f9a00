// A checksum of device memory. The rules for all operators are in reprise/ops.h.
#ifndef REPRISE_OPS_CHECKSUM_H_
#define REPRISE_OPS_CHECKSUM_H_

#include "reprise/status.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

namespace reprise::ops {

// Writes the XOR of all 32-bit words of `data` to `out`, an i32 [1]. `data` is aligned to 16 bytes
// and a multiple of 16 long. It does nothing but read, so its speed is the device's read limit.
absl::Status Checksum(StreamView stream, const TensorView& out, BufferView data,
                      SourceLocation where = SourceLocation::Current());

}  // namespace reprise::ops

#endif  // REPRISE_OPS_CHECKSUM_H_
