#include <cstdio>
#include <cstring>
#include <utility>

#include "core/api.h"
#include "core/memory.h"
#include "core/state.h"

namespace reprise::standin {
namespace {

// One side of a copy or fill.
struct Operand {
  // Finds the memory, and checks that all the rows lie within it.
  Error Locate(const void* data, size_t pitch, size_t width, size_t rows) {
    size_t extent = 0;
    if (data == nullptr || __builtin_mul_overflow(pitch, rows - 1, &extent) ||
        __builtin_add_overflow(extent, width, &extent)) {
      return Error::kInvalidValue;
    }
    const std::shared_ptr<Allocation> found = Memory::Get().Find(data);
    if (found == nullptr) return Error::kNone;
    place = found->place();
    allocation = found;
    return found->Holds(data, extent) ? Error::kNone : Error::kInvalidValue;
  }

  // Pinned memory is mapped, so it passes for either side.
  bool PassesFor(bool device) const { return device ? place != kPageable : place < 0; }

  // A graph can outlive the memory that it names.
  Error CheckNotFreed() const {
    if (place == kPageable || !allocation.expired()) return Error::kNone;
    std::fputs("stand-in: a copy or fill ran on memory that had been freed\n", stderr);
    return Error::kIllegalAddress;
  }

  int place = kPageable;
  std::weak_ptr<Allocation> allocation;
};

bool Agrees(Direction direction, const Operand& dst, const Operand& src) {
  if (direction == Direction::kInferred) return true;
  const bool both = direction == Direction::kDeviceToDevice;
  return dst.PassesFor(both || direction == Direction::kHostToDevice) &&
         src.PassesFor(both || direction == Direction::kDeviceToHost);
}

void CopyRows(const CopyArgs& args) {
  for (size_t row = 0; row < args.rows; ++row) {
    std::memmove(static_cast<char*>(args.dst) + row * args.dst_pitch,
                 static_cast<const char*>(args.src) + row * args.src_pitch, args.width);
  }
}

// Reads the source now, and points `args` at the copy.
std::shared_ptr<std::vector<char>> Stage(CopyArgs* args) {
  auto staged = std::make_shared<std::vector<char>>(args->width * args->rows);
  CopyArgs gather = *args;
  args->src = gather.dst = staged->data();
  args->src_pitch = gather.dst_pitch = args->width;
  CopyRows(gather);
  return staged;
}

}  // namespace

Error Copy(Handle stream, const CopyArgs& args) {
  Call call;
  std::shared_ptr<Stream> target;
  STANDIN_TRY(call.Find(stream, &target));
  if (args.direction < Direction::kHostToHost || args.direction > Direction::kInferred) {
    return Error::kInvalidDirection;
  }
  if (args.width == 0 || args.rows == 0) return Error::kNone;
  if (args.width > args.dst_pitch || args.width > args.src_pitch) return Error::kInvalidPitch;
  Operand dst;
  Operand src;
  STANDIN_TRY(dst.Locate(args.dst, args.dst_pitch, args.width, args.rows));
  STANDIN_TRY(src.Locate(args.src, args.src_pitch, args.width, args.rows));
  if (!Agrees(args.direction, dst, src)) return Error::kInvalidValue;

  const bool eager = target->captured.capture == nullptr;
  const bool blocks = eager && (dst.place == kPageable || (dst.place < 0 && src.place < 0));
  CopyArgs queued = args;
  const auto staged = eager && !blocks && src.place == kPageable ? Stage(&queued) : nullptr;
  const auto run = [queued, staged, dst, src] {
    STANDIN_TRY(dst.CheckNotFreed());
    STANDIN_TRY(src.CheckNotFreed());
    CopyRows(queued);
    return Error::kNone;
  };
  STANDIN_TRY(call.Submit(*target, {Work::Kind::kCopy, {dst.place, src.place}, run}));
  return blocks ? call.Await({target->queue->Tail()}, Patience::kBlock) : Error::kNone;
}

Error Fill(Handle stream, void* dst, int value, size_t bytes) {
  Call call;
  std::shared_ptr<Stream> target;
  STANDIN_TRY(call.Find(stream, &target));
  if (bytes == 0) return Error::kNone;
  Operand filled;
  STANDIN_TRY(filled.Locate(dst, bytes, bytes, 1));
  if (filled.place == kPageable) return Error::kInvalidValue;
  const auto run = [filled, dst, value, bytes] {
    STANDIN_TRY(filled.CheckNotFreed());
    std::memset(dst, value, bytes);
    return Error::kNone;
  };
  return call.Submit(*target, {Work::Kind::kFill, {filled.place, 0}, run});
}

}  // namespace reprise::standin
