// TopK and Argsort. An element's entry is its key above its index, so no two entries are equal.
#if defined(REPRISE_CPU_KERNELS_SORT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_SORT_INL_H_
#undef REPRISE_CPU_KERNELS_SORT_INL_H_
#else
#define REPRISE_CPU_KERNELS_SORT_INL_H_
#endif

#include <numeric>
#include <utility>

#include "cpu/kernels/highest-inl.h"
#include "cpu/kernels/row_rooms.h"
#include "cpu/kernels/strided-inl.h"
#include "reprise/backend/selection_math.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

class RowRanking {
 public:
  RowRanking(const backend::TopKParams& p, int64_t row)
      : p_(p), keys_(p.dtype, p.order), x_(RowAt(p.dtype, p.x, row)) {}

  // The entries that Rank needs room for.
  static int64_t Room(const backend::TopKParams& p) {
    if (Picks(p)) return RoundUp(p.width, kCacheLine) / 2;
    return Filters(p) ? 2 * (p.k + kLanes) : 2 * int64_t{p.width};
  }

  // Gives the indices of the first k elements.
  void Rank(uint64_t* room, int32_t* indices) const {
    if (Picks(p_)) return Pick(reinterpret_cast<uint32_t*>(room), indices);
    const uint64_t* const entries = First(room);
    for (int64_t i = 0; i < p_.k; ++i) indices[i] = static_cast<int32_t>(entries[i] & INT32_MAX);
  }

  const char* Element(int64_t index) const { return ElementAt(p_.dtype, x_, index); }

 private:
  static constexpr int64_t kLeastRadixWidth = 64;

  // Whether a pass over the row for each result is quickest.
  static bool Picks(const backend::TopKParams& p) {
    return p.k <= 2 * kLanes && p.width <= 128 * kLanes;
  }
  static bool Filters(const backend::TopKParams& p) { return p.k <= p.width / 16; }

  void Pick(uint32_t* keys, int32_t* indices) const {
    const bool ascending = p_.order == ops::SortOrder::kAscending;
    const DType dtype = p_.dtype;
    StoreKeys(p_.width, keys, [&](int64_t i, int64_t lanes) REPRISE_INLINED {
      const Words rising = RisingKeys(StreamLanes(dtype, x_, i, lanes));
      return ascending ? hn::Zero(kWords) - rising : rising;
    });
    TakeHighest(keys, p_.width, p_.k, indices);
  }

  // The first k entries, somewhere in `room`.
  const uint64_t* First(uint64_t* room) const {
    if (Filters(p_)) {
      std::sort(room, Filter(room));
      return room;
    }
    for (int64_t i = 0; i < p_.width; ++i) room[i] = EntryAt(i);
    if (p_.width >= kLeastRadixWidth) return SortByDigits(room, room + p_.width);
    std::sort(room, room + p_.width);
    return room;
  }

  uint64_t EntryAt(int64_t index) const {
    uint32_t word = 0;
    uint16_t half = 0;
    if (p_.dtype == DType::kF32) {
      std::memcpy(&word, Element(index), sizeof(word));
    } else {
      std::memcpy(&half, Element(index), sizeof(half));
    }
    return uint64_t{keys_.KeyOf(word | half)} << 32 | static_cast<uint64_t>(index);
  }

  // Gathers the entries that beat the kth so far, and returns their end. Most vectors have none.
  uint64_t* Filter(uint64_t* kept) const {
    const Floats sign = Splat(p_.order == ops::SortOrder::kAscending ? -1.0F : 1.0F);
    Floats bar = Splat(kNan);
    uint64_t kth = UINT64_MAX;
    uint64_t* end = kept;
    const DType dtype = p_.dtype;
    for (int64_t first = 0, width = p_.width; first < width; first += kLanes) {
      const int64_t lanes = std::min(kLanes, width - first);
      const auto beaten = sign * StreamLanes(dtype, x_, first, lanes) <= bar;
      if (hn::AllTrue(kFloats, beaten)) continue;
      for (uint32_t left = BitsOf(hn::AndNot(beaten, hn::FirstN(kFloats, lanes))); left != 0;
           left &= left - 1) {
        *end = EntryAt(first + __builtin_ctz(left));
        if (*end < kth) ++end;
      }
      if (end - kept < 2 * int64_t{p_.k}) continue;
      std::nth_element(kept, kept + p_.k - 1, end);
      end = kept + p_.k;
      kth = end[-1];
      bar = sign * Splat(ValueAt(dtype, x_, static_cast<uint32_t>(kth)));
    }
    return end;
  }

  // A stable sort by each byte of the keys, from the lowest.
  const uint64_t* SortByDigits(uint64_t* from, uint64_t* to) const {
    for (size_t shift = 32; shift < 32 + 8 * SizeOf(p_.dtype); shift += 8, std::swap(from, to)) {
      int32_t starts[257] = {};
      for (int64_t i = 0; i < p_.width; ++i) ++starts[(from[i] >> shift & 255) + 1];
      std::partial_sum(starts, starts + 256, starts);
      for (int64_t i = 0; i < p_.width; ++i) to[starts[from[i] >> shift & 255]++] = from[i];
    }
    return from;
  }

  const backend::TopKParams& p_;
  const backend::SortKeys keys_;
  const char* const x_;
};

inline size_t TopKScratch(const backend::TopKParams& p, const DeviceProperties& device) {
  return RowRooms<uint64_t>{p.rows, RowRanking::Room(p)}.Bytes(device);
}

inline void RunTopK(const backend::TopKParams& p, void* scratch, Team& team) {
  const RowRooms<uint64_t> rooms = {p.rows, RowRanking::Room(p)};
  rooms.Run(team, scratch, p.width + 32 * int64_t{p.k}, [&](int64_t row, uint64_t* room) HWY_ATTR {
    const RowRanking ranking(p, row);
    int32_t* const indices = static_cast<int32_t*>(p.indices.data) + row * p.indices.stride;
    ranking.Rank(room, indices);
    if (p.values.data == nullptr) return;
    MoveElements(
        p.dtype, ranking.Element(0), [=](int64_t i) { return indices[i]; },
        RowAt(p.dtype, p.values, row), [](int64_t i) { return i; }, p.k);
  });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_SORT_INL_H_
