// Picking a few of the highest values of a short row, without a branch that depends on them.
#if defined(REPRISE_CPU_KERNELS_HIGHEST_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef REPRISE_CPU_KERNELS_HIGHEST_INL_H_
#undef REPRISE_CPU_KERNELS_HIGHEST_INL_H_
#else
#define REPRISE_CPU_KERNELS_HIGHEST_INL_H_
#endif

#include "cpu/kernels/loops-inl.h"

HWY_BEFORE_NAMESPACE();
namespace reprise::cpu::HWY_NAMESPACE {

// backend::RouteKeyOf, for a vector: keys rise with the values, and NaN is highest. None is 0.
HWY_INLINE Words RisingKeys(Floats values) {
  const Ints bits = hn::BitCast(kInts, values + Splat(0));  // Both zeros get one key.
  const Ints keys = hn::Xor(bits, hn::Or(hn::BroadcastSignBit(bits), SplatInt(INT32_MIN)));
  return hn::BitCast(kWords,
                     hn::IfThenElse(hn::RebindMask(kInts, hn::IsNaN(values)), SplatInt(-1), keys));
}

// Stores key(index, lanes) for [0, count), and zeros in the rest of the last vector.
template <class Key>
HWY_INLINE void StoreKeys(int64_t count, uint32_t* keys, const Key& key) {
  ForEachVector(count, [&](int64_t i, int64_t lanes) REPRISE_INLINED {
    hn::StoreU(hn::IfThenElseZero(hn::FirstN(kWords, lanes), key(i, lanes)), kWords, keys + i);
  });
}

// Gives the places of the k highest keys in order, the earlier of equal ones first, and zeroes
// them. At least k are not 0.
inline HWY_NOINLINE void TakeHighest(uint32_t* keys, int64_t count, int64_t k, int32_t* places) {
  for (int64_t rank = 0; rank < k; ++rank) {
    Words best = hn::Zero(kWords);
    Ints starts = SplatInt(0);
    Ints start = SplatInt(0);
    for (int64_t i = 0; i < count; i += kLanes, start = start + SplatInt(kLanes)) {
      const Words next = hn::LoadU(kWords, keys + i);
      starts = hn::IfThenElse(hn::RebindMask(kInts, next > best), start, starts);
      best = hn::Max(best, next);
    }
    const auto highest = hn::RebindMask(kInts, best == hn::MaxOfLanes(kWords, best));
    const Ints place = hn::MinOfLanes(
        kInts, hn::IfThenElse(highest, starts + hn::Iota(kInts, 0), SplatInt(INT32_MAX)));
    places[rank] = hn::GetLane(place);
    // The whole vector, since loading one soon after a store to part of it stalls.
    const int32_t first = places[rank] & -int32_t{kLanes};
    const auto taken = hn::RebindMask(kWords, hn::Iota(kInts, 0) + SplatInt(first) == place);
    hn::StoreU(hn::IfThenZeroElse(taken, hn::LoadU(kWords, keys + first)), kWords, keys + first);
  }
}

}  // namespace reprise::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif  // REPRISE_CPU_KERNELS_HIGHEST_INL_H_
