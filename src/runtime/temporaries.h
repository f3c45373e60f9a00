// Where the buffers allocated during a capture live.
#ifndef REPRISE_RUNTIME_TEMPORARIES_H_
#define REPRISE_RUNTIME_TEMPORARIES_H_

#include <cstddef>
#include <vector>

#include "reprise/buffer.h"
#include "runtime/block.h"
#include "runtime/capture_clock.h"

namespace reprise::internal {

// Lays a capture's temporaries out in an arena of any size, reusing a range once the stream that
// asks is ordered after its last use. What falls beyond the real arena goes in blocks of its own.
class Temporaries {
 public:
  explicit Temporaries(size_t arena_capacity) : arena_capacity_(arena_capacity) {}

  struct Placement {
    size_t offset;
    bool in_arena;
  };
  // Places `alias`, of a size that is already set, for a stream at `now`.
  Placement Place(Block& alias, const CaptureClock& now);
  // For a temporary that is not in the arena: finds it a spill block, if one is free.
  bool ReuseSpill(Block& alias, const CaptureClock& now);
  void AddSpill(Block& alias, const BufferView& memory, const CaptureClock& now);

  void NoteUse(const Block& alias, const CaptureClock& now);
  void Free(const Block& alias);

  std::vector<Block*> Live() const;
  size_t peak_bytes() const { return peak_bytes_; }

 private:
  struct Range {
    bool FreeAt(const CaptureClock& now) const {
      return holder == nullptr && now.Follows(last_use);
    }

    size_t start, size;  // An offset in the arena, or a spill block's index in spill_data_.
    Block* holder;
    CaptureClock last_use;
  };

  template <class Change>
  void ForRangesOf(const Block& alias, Change change);

  const size_t arena_capacity_;
  size_t peak_bytes_ = 0;
  std::vector<Range> ranges_;  // By start. Freed ones stay until a later one covers them.
  std::vector<Range> spills_;
  std::vector<char*> spill_data_;
};

}  // namespace reprise::internal

#endif  // REPRISE_RUNTIME_TEMPORARIES_H_
