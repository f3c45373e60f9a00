#include "read_limit.h"

#include <algorithm>

#include "reprise/ops.h"
#include "reprise/runtime.h"

namespace reprise::tool {
namespace {

absl::StatusOr<double> FastestRead(Device device, size_t bytes) {
  constexpr int kPasses = 8;
  REPRISE_ASSIGN_OR_RETURN(const Stream stream, Stream::Create(device));
  REPRISE_ASSIGN_OR_RETURN(Event start, Event::Create(device, EventTiming::kOn));
  REPRISE_ASSIGN_OR_RETURN(Event end, Event::Create(device, EventTiming::kOn));
  REPRISE_ASSIGN_OR_RETURN(const Buffer data, Buffer::Allocate(stream, bytes));
  REPRISE_ASSIGN_OR_RETURN(const Tensor checksum, Tensor::Allocate(stream, DType::kI32, {1}));
  // Memory that was never written may not be there to read.
  REPRISE_RETURN_IF_ERROR(Fill(stream, data, 0x5a));
  double fastest = 0;
  for (int pass = 0; pass < kPasses; ++pass) {
    REPRISE_RETURN_IF_ERROR(start.Record(stream));
    REPRISE_RETURN_IF_ERROR(ops::Checksum(stream, checksum, data));
    REPRISE_RETURN_IF_ERROR(end.Record(stream));
    REPRISE_RETURN_IF_ERROR(stream.Synchronize());
    REPRISE_ASSIGN_OR_RETURN(const float milliseconds, end.MillisecondsSince(start));
    fastest = std::max(fastest, 1e3 * static_cast<double>(bytes) / milliseconds);
  }
  return fastest;
}

}  // namespace

absl::StatusOr<double> MeasureReadLimit(Device device) {
  constexpr size_t kGiB = size_t{1} << 30;
  REPRISE_ASSIGN_OR_RETURN(const size_t free, device.FreeMemory());
  const size_t wanted = device.Supports(Feature::kHostAddressable)
                            ? std::clamp(8 * device.properties().last_level_cache, kGiB, 4 * kGiB)
                            : 4 * kGiB;
  REPRISE_ASSIGN_OR_RETURN(const double limit,
                           FastestRead(device, std::min(wanted, free / 2 / 256 * 256)));
  REPRISE_RETURN_IF_ERROR(device.Synchronize());
  REPRISE_RETURN_IF_ERROR(device.pool().Trim());
  return limit;
}

}  // namespace reprise::tool
