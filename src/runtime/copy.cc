// Asynchronous copies and fills. Those that involve ordinary host memory are in host_copy.cc.
#include "reprise/copy.h"

#include <cstdint>

#include "reprise/enqueue.h"
#include "runtime/access.h"
#include "runtime/device_state.h"
#include "runtime/overlap.h"
#include "runtime/submit.h"

namespace reprise {
namespace {

using internal::Access;

int SideOf(const BufferView& view) {
  return view.kind() == MemoryKind::kPinned ? backend::kHost : Access::DeviceOf(view)->index();
}

absl::Status CheckWritable(const BufferView& dst) {
  if (!dst.read_only()) return absl::OkStatus();
  return Error(Code::kInvalidArgument, "the destination is read-only");
}

absl::Status CheckFits(const char* side, const BufferView& view, const StridedExtent& extent,
                       size_t pitch) {
  const bool fits = extent.width <= view.size() &&
                    (extent.rows == 1 || (pitch >= extent.width &&
                                          extent.rows - 1 <= (view.size() - extent.width) / pitch));
  if (fits) return absl::OkStatus();
  return Error(Code::kInvalidArgument, extent.rows, " runs of ", extent.width,
               " bytes at a pitch of ", pitch, " do not fit the ", side, "'s ", view.size());
}

absl::Status LaunchCopy(internal::DeviceState& device, void* native, const BufferView& dst,
                        const BufferView& src, const StridedExtent& extent) {
  if (extent.width == 0 || extent.rows == 0) return absl::OkStatus();
  REPRISE_RETURN_IF_ERROR(CheckWritable(dst));
  REPRISE_RETURN_IF_ERROR(CheckFits("destination", dst, extent, extent.dst_pitch));
  REPRISE_RETURN_IF_ERROR(CheckFits("source", src, extent, extent.src_pitch));
  backend::CopyRegion region = {dst.data(),       src.data(),       extent.width, extent.rows,
                                extent.dst_pitch, extent.src_pitch, SideOf(dst),  SideOf(src)};
  if (extent.rows == 1 || (extent.dst_pitch == extent.width && extent.src_pitch == extent.width)) {
    region.dst_pitch = region.src_pitch = region.width = extent.width * extent.rows;
    region.rows = 1;
  }
  if (region.dst_device == region.src_device &&
      internal::Overlap({region.dst, region.width, region.rows, region.dst_pitch},
                        {region.src, region.width, region.rows, region.src_pitch})) {
    return Error(Code::kInvalidArgument, "the source and destination overlap");
  }
  return device.Check(device.driver().Copy(native, region));
}

absl::Status SubmitCopy(StreamView stream, const char* name, const BufferView& dst,
                        const BufferView& src, const StridedExtent& extent, bool whole,
                        SourceLocation where) {
  internal::StreamState& queue = Access::State(stream);
  const auto describe = [&] {
    return GraphKey(extent.width, extent.rows, extent.dst_pitch, extent.src_pitch);
  };
  const internal::Arguments arguments = describe;
  const auto launch = [&](void* native) {
    if (whole && dst.size() != src.size()) {
      return Error(Code::kInvalidArgument, "the destination has ", dst.size(),
                   " bytes and the source ", src.size(), "; slice one of them");
    }
    return LaunchCopy(queue.device(), native, dst, src, extent);
  };
  return internal::Submit(
      queue, {name, {dst, src}, where, &arguments, internal::Reach::kWholeBackend}, launch);
}

}  // namespace

absl::Status Copy(StreamView stream, BufferView dst, BufferView src, SourceLocation where) {
  return SubmitCopy(stream, "Copy", dst, src, {src.size(), 1, 0, 0}, /*whole=*/true, where);
}

absl::Status CopyStrided(StreamView stream, BufferView dst, BufferView src,
                         const StridedExtent& extent, SourceLocation where) {
  return SubmitCopy(stream, "CopyStrided", dst, src, extent, /*whole=*/false, where);
}

absl::Status Fill(StreamView stream, BufferView dst, uint8_t value, SourceLocation where) {
  internal::DeviceState& device = Access::State(stream).device();
  const auto launch = [&](void* native) {
    if (dst.size() == 0) return absl::OkStatus();
    REPRISE_RETURN_IF_ERROR(CheckWritable(dst));
    return device.Check(device.driver().Fill(native, dst.data(), value, dst.size()));
  };
  return Enqueue(
      stream, "Fill", {dst}, [&] { return GraphKey(value); }, launch, where);
}

}  // namespace reprise
