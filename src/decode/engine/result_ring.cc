#include "decode/engine/result_ring.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <utility>

#include "reprise/copy.h"

namespace reprise::decode {
namespace {

constexpr int64_t kCellsPerRow = 32;
constexpr size_t kRowBytes = kCellsPerRow * sizeof(ops::SampledToken);

}  // namespace

absl::StatusOr<ResultRing> ResultRing::Create(StreamView stream, int64_t rows, bool timed) {
  const Device device = stream.device();
  const size_t bytes = rows * kRowBytes;
  ResultRing ring;
  // Cleared, since a row that has failed writes no more cells, and all ranks must read the same.
  if (device.Supports(Feature::kMappedPinnedMemory)) {
    REPRISE_ASSIGN_OR_RETURN(ring.cells_, Buffer::AllocatePinned(device, bytes));
    std::memset(ring.cells_.data(), 0, bytes);
  } else {
    REPRISE_ASSIGN_OR_RETURN(ring.cells_, Buffer::Allocate(stream, bytes));
    REPRISE_RETURN_IF_ERROR(Fill(stream, ring.cells_, 0));
    REPRISE_ASSIGN_OR_RETURN(ring.copies_,
                             Buffer::AllocatePinned(device, kMaxPassesInFlight * bytes));
  }
  const EventTiming timing = timed ? EventTiming::kOn : EventTiming::kOff;
  for (int64_t index = 0; index <= kMaxPassesInFlight; ++index) {
    REPRISE_ASSIGN_OR_RETURN(Event ended, Event::Create(device, timing));
    ring.entries_.push_back({std::move(ended)});
    if (timed) {
      REPRISE_ASSIGN_OR_RETURN(ring.entries_.back().began, Event::Create(device, timing));
    }
  }
  return ring;
}

BufferView ResultRing::History(int64_t first_row, int64_t rows) const {
  return cells_.Slice(first_row * kRowBytes, rows * kRowBytes);
}

BufferView ResultRing::OnHost(int64_t pass) const {
  if (copies_.size() == 0) return cells_;
  return copies_.Slice(pass % kMaxPassesInFlight * cells_.size(), cells_.size());
}

absl::Status ResultRing::Begin(StreamView stream, const PassOrder& pass, int64_t first_row) {
  Entry& entry = EntryOf(queued_);
  entry.cells.resize(pass.sampled);
  for (int64_t row = 0; row < pass.sampled; ++row) {
    const PassOrder::Part& part = pass.parts[row];
    entry.cells[row] =
        (first_row + row) * kCellsPerRow + (part.first + part.count - 1) % kCellsPerRow;
  }
  // A row that has changed hands may come to a cell whose draw is unread, which must be saved
  // first.
  for (int64_t earlier = fetched_; earlier < queued_; ++earlier) {
    const std::vector<int64_t>& cells = EntryOf(earlier).cells;
    const auto shared_end =
        cells.begin() + std::min<int64_t>(cells.end() - cells.begin(), pass.sampled);
    if (!std::equal(cells.begin(), shared_end, entry.cells.begin(), std::not_equal_to<>())) {
      REPRISE_RETURN_IF_ERROR(FetchThrough(earlier));
    }
  }
  return entry.began ? entry.began->Record(stream) : absl::OkStatus();
}

absl::Status ResultRing::End(StreamView stream, bool steady) {
  if (copies_.size() != 0) REPRISE_RETURN_IF_ERROR(Copy(stream, OnHost(queued_), cells_));
  Entry& entry = EntryOf(queued_++);
  entry.steady = steady;
  return entry.ended.Record(stream);
}

absl::Status ResultRing::FetchThrough(int64_t pass) {
  for (; fetched_ <= pass; ++fetched_) {
    Entry& entry = EntryOf(fetched_);
    REPRISE_RETURN_IF_ERROR(entry.ended.Synchronize());
    const auto* cells = static_cast<const ops::SampledToken*>(OnHost(fetched_).data());
    entry.draws.clear();
    for (const int64_t cell : entry.cells) entry.draws.push_back(cells[cell]);
    if (!entry.steady || !entry.began) continue;
    REPRISE_ASSIGN_OR_RETURN(const float whole,
                             entry.ended.MillisecondsSince(EntryOf(fetched_ - 1).ended));
    REPRISE_ASSIGN_OR_RETURN(const float busy, entry.ended.MillisecondsSince(*entry.began));
    steady_seconds_ += whole / 1e3;
    busy_seconds_ += busy / 1e3;
  }
  return absl::OkStatus();
}

absl::StatusOr<absl::Span<const ops::SampledToken>> ResultRing::Read() {
  REPRISE_RETURN_IF_ERROR(FetchThrough(read_));
  return absl::MakeConstSpan(EntryOf(read_++).draws);
}

}  // namespace reprise::decode
