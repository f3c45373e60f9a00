#include "runtime/temporaries.h"

#include <algorithm>

namespace reprise::internal {

Temporaries::Placement Temporaries::Place(Block& alias, const CaptureClock& now) {
  size_t start = 0;
  for (const Range& range : ranges_) {
    if (range.FreeAt(now)) continue;
    if (start + alias.size <= range.start) break;
    start = std::max(start, range.start + range.size);
  }
  const size_t end = start + alias.size;
  // The new range's clock follows theirs, so it stands in for them.
  ranges_.erase(std::remove_if(ranges_.begin(), ranges_.end(),
                               [&](const Range& range) {
                                 return start <= range.start && range.start + range.size <= end;
                               }),
                ranges_.end());
  ranges_.insert(std::find_if(ranges_.begin(), ranges_.end(),
                              [&](const Range& range) { return range.start > start; }),
                 {start, alias.size, &alias, now});
  peak_bytes_ = std::max(peak_bytes_, end);
  return {start, end <= arena_capacity_};
}

bool Temporaries::ReuseSpill(Block& alias, const CaptureClock& now) {
  Range* best = nullptr;
  for (Range& spill : spills_) {
    if (spill.size >= alias.size && spill.FreeAt(now) &&
        (best == nullptr || spill.size < best->size)) {
      best = &spill;
    }
  }
  if (best == nullptr) return false;
  best->holder = &alias;
  best->last_use = now;
  alias.data = spill_data_[best->start];
  return true;
}

void Temporaries::AddSpill(Block& alias, const BufferView& memory, const CaptureClock& now) {
  spills_.push_back({spill_data_.size(), alias.size, &alias, now});
  alias.data = spill_data_.emplace_back(static_cast<char*>(memory.data()));
}

template <class Change>
void Temporaries::ForRangesOf(const Block& alias, Change change) {
  for (std::vector<Range>* list : {&ranges_, &spills_}) {
    for (Range& range : *list) {
      if (range.holder == &alias) change(range);
    }
  }
}

void Temporaries::NoteUse(const Block& alias, const CaptureClock& now) {
  ForRangesOf(alias, [&](Range& range) { range.last_use.Merge(now); });
}

void Temporaries::Free(const Block& alias) {
  ForRangesOf(alias, [](Range& range) { range.holder = nullptr; });
}

std::vector<Block*> Temporaries::Live() const {
  std::vector<Block*> live;
  for (const Range& range : ranges_) {
    if (range.holder != nullptr) live.push_back(range.holder);
  }
  return live;
}

}  // namespace reprise::internal
