#include <utility>

#include "core/api.h"
#include "core/grid.h"
#include "core/memory.h"
#include "core/profile.h"
#include "core/state.h"

namespace reprise::standin {
namespace {

bool Fits(Index3 size, Index3 most) {
  return size.x >= 1 && size.y >= 1 && size.z >= 1 && size.x <= most.x && size.y <= most.y &&
         size.z <= most.z;
}

}  // namespace

Error CreateStream(bool blocking, Handle* stream) {
  Call call;
  STANDIN_TRY(Call::Admit());
  if (stream == nullptr) return Error::kInvalidValue;
  const auto kind = blocking ? Stream::Kind::kBlocking : Stream::Kind::kNonBlocking;
  *stream = call.Add(call->streams, std::make_shared<Stream>(ThisThread().device, kind));
  return Error::kNone;
}

Error DestroyStream(Handle stream) {
  if (stream <= kPerThreadStream) return Error::kInvalidHandle;
  Call call;
  std::shared_ptr<Stream> target;
  STANDIN_TRY(call.Find(stream, &target));
  const std::shared_ptr<Capture> capture = target->captured.capture;
  if (capture != nullptr && capture->streams.front() == target) call.Close(capture);
  target->destroyed = true;
  target->queue->Close();
  for (auto entry = call->streams.begin(); entry != call->streams.end();) {
    const bool done = entry->second->destroyed && entry->second->queue->Tail().Reached();
    entry = done ? call->streams.erase(entry) : std::next(entry);
  }
  return Error::kNone;
}

Error AwaitStream(Handle stream, Patience patience) {
  Call call;
  std::shared_ptr<Stream> target;
  STANDIN_TRY(call.Find(stream, &target));
  if (target->captured.capture != nullptr) {
    return Violate(*target->captured.capture, Error::kCaptureUnsupported);
  }
  if (target->kind == Stream::Kind::kLegacy) STANDIN_TRY(call.TakeTurn(*target));
  STANDIN_TRY(call.CheckUnsafeCall());
  return call.Await({target->queue->Tail()}, patience);
}

Error LaunchHostFunction(Handle stream, void (*function)(void*), void* data) {
  Call call;
  std::shared_ptr<Stream> target;
  STANDIN_TRY(call.Find(stream, &target));
  if (function == nullptr) return Error::kInvalidValue;
  const auto run = [function, data] {
    function(data);
    return Error::kNone;
  };
  return call.Submit(*target, {Work::Kind::kHost, {kPageable, kPageable}, run});
}

Error LaunchKernel(Handle stream, Kernel kernel, Index3 grid, Index3 block, size_t shared_bytes) {
  STANDIN_TRY(Call::Admit());
  const Profile& profile = GetProfile();
  if (kernel.address == nullptr) return Error::kInvalidFunction;
  if (!Fits(grid, profile.max_grid) || !Fits(block, profile.max_block) ||
      block.x * block.y * block.z > static_cast<unsigned>(profile.max_threads)) {
    return Error::kInvalidValue;
  }
  if (shared_bytes > static_cast<size_t>(profile.shared_bytes)) return Error::kInvalidValue;
  return SubmitKernel(
      stream, [kernel = std::move(kernel), grid, block] { return RunGrid(kernel, grid, block); });
}

}  // namespace reprise::standin
