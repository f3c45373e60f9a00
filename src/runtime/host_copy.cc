// Copies to and from ordinary host memory, staged through pinned buffers.
#include <algorithm>
#include <array>
#include <cstring>
#include <memory>

#include "reprise/backend/rounding.h"
#include "reprise/copy.h"
#include "runtime/access.h"
#include "runtime/device_state.h"
#include "runtime/host_function.h"
#include "runtime/submit.h"

namespace reprise {
namespace {

constexpr size_t kChunkBytes = size_t{8} << 20;

// Two chunks take turns, so that the host works on one while the device moves the other.
struct StagedChunk {
  Buffer pinned;
  std::shared_ptr<internal::Fence> moved;
};
using Staging = std::array<StagedChunk, 2>;

absl::Status CheckHostCopy(internal::StreamState& stream, const char* call, const BufferView& view,
                           const void* host, SourceLocation where) {
  REPRISE_RETURN_IF_ERROR(internal::CheckMayBlock(call, where));
  REPRISE_RETURN_IF_ERROR(stream.CheckNotCapturing(
      call, "use Copy with a pinned buffer, which each replay reads or writes", where));
  const auto check = [&](void*) {
    if (host != nullptr || view.size() == 0) return absl::OkStatus();
    return Error(Code::kInvalidArgument, "the host pointer is null");
  };
  return internal::Submit(stream, {call, {view}, where, nullptr, internal::Reach::kWholeBackend},
                          check);
}

bool HostMayTouch(StreamView stream, const BufferView& view) {
  return view.kind() == MemoryKind::kPinned || stream.device().Supports(Feature::kHostAddressable);
}

}  // namespace

absl::Status Upload(StreamView stream, BufferView dst, const void* src, SourceLocation where) {
  internal::StreamState& queue = internal::Access::State(stream);
  REPRISE_RETURN_IF_ERROR(CheckHostCopy(queue, "Upload", dst, src, where));
  if (dst.size() == 0) return absl::OkStatus();
  if (HostMayTouch(stream, dst) && !dst.read_only() && queue.Idle()) {
    std::memcpy(dst.data(), src, dst.size());
    return absl::OkStatus();
  }
  Staging staging;
  for (size_t offset = 0; offset < dst.size(); offset += kChunkBytes) {
    const size_t size = std::min(kChunkBytes, dst.size() - offset);
    StagedChunk& chunk = staging[offset / kChunkBytes % 2];
    if (chunk.moved != nullptr) {
      REPRISE_RETURN_IF_ERROR(chunk.moved->Synchronize());
    } else {
      REPRISE_ASSIGN_OR_RETURN(chunk.pinned, Buffer::AllocatePinned(stream.device(), size, where));
    }
    std::memcpy(chunk.pinned.data(), static_cast<const char*>(src) + offset, size);
    REPRISE_RETURN_IF_ERROR(
        Copy(stream, dst.Slice(offset, size), chunk.pinned.Slice(0, size), where));
    if (offset + 2 * kChunkBytes < dst.size()) {
      REPRISE_ASSIGN_OR_RETURN(chunk.moved, queue.MakeFence());
    }
  }
  return absl::OkStatus();
}

absl::Status Download(StreamView stream, void* dst, BufferView src, SourceLocation where) {
  internal::StreamState& queue = internal::Access::State(stream);
  REPRISE_RETURN_IF_ERROR(CheckHostCopy(queue, "Download", src, dst, where));
  if (src.size() == 0) return absl::OkStatus();
  if (HostMayTouch(stream, src)) {
    REPRISE_RETURN_IF_ERROR(stream.Synchronize(where));
    std::memcpy(dst, src.data(), src.size());
    return absl::OkStatus();
  }
  Staging staging;
  const size_t chunks = DivideUp(src.size(), kChunkBytes);
  const auto size_of = [&](size_t i) {
    return std::min(kChunkBytes, src.size() - i * kChunkBytes);
  };
  for (size_t i = 0; i <= chunks; ++i) {
    if (i < chunks) {
      StagedChunk& next = staging[i % 2];
      if (i < 2) {
        REPRISE_ASSIGN_OR_RETURN(next.pinned,
                                 Buffer::AllocatePinned(stream.device(), size_of(i), where));
      }
      REPRISE_RETURN_IF_ERROR(Copy(stream, next.pinned.Slice(0, size_of(i)),
                                   src.Slice(i * kChunkBytes, size_of(i)), where));
      REPRISE_ASSIGN_OR_RETURN(next.moved, queue.MakeFence());
    }
    if (i == 0) continue;
    const StagedChunk& previous = staging[(i - 1) % 2];
    REPRISE_RETURN_IF_ERROR(previous.moved->Synchronize());
    std::memcpy(static_cast<char*>(dst) + (i - 1) * kChunkBytes, previous.pinned.data(),
                size_of(i - 1));
  }
  return absl::OkStatus();
}

}  // namespace reprise
