// TopK and Argsort. An element's entry is its key above its index, so no two entries are equal.
#if defined(REPRISE_CPU_KERNELS_SORT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_SORT_INL_H_
#undef REPRISE_CPU_KERNELS_SORT_INL_H_
#else
#define REPRISE_CPU_KERNELS_SORT_INL_H_
#endif

#include <numeric>
#include <utility>

#include "cpu/kernels/row_rooms.h"
#include "cpu/kernels/vector-inl.h"
#include "reprise/backend/selection_math.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

class RowRanking {
 public:
  RowRanking(const backend::TopKParams& p, int64_t row)
      : p_(p), keys_(p.dtype, p.order), x_(RowAt(p.dtype, p.x, row)) {}

  // The entries that First needs room for.
  static int64_t Room(const backend::TopKParams& p) {
    return Filters(p) ? 2 * (p.k + kLanes) : 2 * int64_t{p.width};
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

  const char* Element(int64_t index) const { return ElementAt(p_.dtype, x_, index); }

 private:
  static constexpr int64_t kLeastRadixWidth = 64;

  static bool Filters(const backend::TopKParams& p) { return p.k <= p.width / 16; }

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
    for (int64_t first = 0; first < p_.width; first += kLanes) {
      if (hn::AllTrue(kFloats, sign * LoadAt(p_.dtype, x_, first, p_.width) <= bar)) continue;
      for (int64_t i = first; i < std::min<int64_t>(first + kLanes, p_.width); ++i) {
        *end = EntryAt(i);
        if (*end < kth) ++end;
      }
      if (end - kept < 2 * int64_t{p_.k}) continue;
      std::nth_element(kept, kept + p_.k - 1, end);
      end = kept + p_.k;
      kth = end[-1];
      bar = sign * Splat(hn::GetLane(LoadAt(p_.dtype, Element(static_cast<uint32_t>(kth)), 0, 1)));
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
  rooms.Run(team, scratch, [&](int64_t row, uint64_t* room) HWY_ATTR {
    const RowRanking ranking(p, row);
    const uint64_t* const entries = ranking.First(room);
    int32_t* const indices = static_cast<int32_t*>(p.indices.data) + row * p.indices.stride;
    for (int64_t i = 0; i < p.k; ++i) indices[i] = static_cast<int32_t>(entries[i] & INT32_MAX);
    for (int64_t i = 0; p.values.data != nullptr && i < p.k; ++i) {
      std::memcpy(ElementAt(p.dtype, p.values.data, row * p.values.stride + i),
                  ranking.Element(indices[i]), SizeOf(p.dtype));
    }
  });
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_SORT_INL_H_
