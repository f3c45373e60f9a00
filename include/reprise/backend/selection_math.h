// The order of floats, and the penalties on logits, shared by CPU and GPU kernels.
#ifndef REPRISE_BACKEND_SELECTION_MATH_H_
#define REPRISE_BACKEND_SELECTION_MATH_H_

#include <cfloat>
#include <cmath>
#include <cstdint>

#include "reprise/backend/kernel_math.h"
#include "reprise/backend/kernels/selection.h"

namespace reprise::backend {

// Gives the bits of a float a key of as many bits, so that rising keys are in the wanted order. The
// zeros share a key, and so do the NaNs. No key is all ones.
class SortKeys {
 public:
  REPRISE_HOST_DEVICE SortKeys(DType dtype, ops::SortOrder order)
      : sign_(dtype == DType::kF32 ? 0x80000000U : 0x8000U),
        infinity_(dtype == DType::kF32   ? 0x7f800000U
                  : dtype == DType::kF16 ? 0x7c00U
                                         : 0x7f80U),
        first_sign_(order == ops::SortOrder::kAscending ? sign_ : 0) {}

  REPRISE_HOST_DEVICE uint32_t KeyOf(uint32_t bits) const {
    if ((bits & ~sign_) > infinity_) bits = infinity_ + 1;
    return (bits & sign_) == first_sign_ ? sign_ - (bits & ~sign_) : bits | sign_;
  }

  // For a zero or a NaN, they are those of one that has the key.
  REPRISE_HOST_DEVICE uint32_t BitsOf(uint32_t key) const {
    return key < sign_ ? (sign_ - key) | first_sign_ : key ^ first_sign_;
  }

  REPRISE_HOST_DEVICE bool SharesItsKey(uint32_t bits) const {
    return (bits & ~sign_) == 0 || (bits & ~sign_) > infinity_;
  }

 private:
  uint32_t sign_, infinity_;
  uint32_t first_sign_;  // Of the numbers that come before zero.
};

// The lowest logit that min-p keeps. It is finite, so a masked token is never kept.
REPRISE_HOST_DEVICE inline float MinPFloor(const ops::SamplingSettings& settings, float peak) {
  if (!(settings.min_p > 0)) return -FLT_MAX;
  const float gap = fminf(settings.temperature, FLT_MAX) * fminf(logf(settings.min_p), 0);
  return fmaxf(peak + gap, -FLT_MAX);
}

// The parts of an entry in the table of counts.
inline constexpr int32_t kCountInPrompt = 1;
inline constexpr int32_t kCountGenerated = 2;

// Null if the row has no slot.
REPRISE_HOST_DEVICE inline int32_t* CountsOfRow(const CountTable& table, int64_t row) {
  const int64_t slot = table.slots == nullptr ? row : table.slots[row];
  return slot >= 0 && slot < table.slot_count ? table.data + slot * table.stride : nullptr;
}

// The bit that says that a token has a count, and the element of the slot that holds it.
struct CountMark {
  REPRISE_HOST_DEVICE CountMark(const CountTable& table, int32_t token)
      : word(table.tokens + token / kMarksPerWord),
        bit(static_cast<int32_t>(1U << token % kMarksPerWord)) {}

  int32_t word, bit;
};

class Penalties {
 public:
  REPRISE_HOST_DEVICE explicit Penalties(const ops::SamplingSettings& settings)
      : repetition_(settings.repetition_penalty > 0 ? settings.repetition_penalty : 1),
        presence_(settings.presence_penalty),
        frequency_(settings.frequency_penalty) {}

  REPRISE_HOST_DEVICE bool any() const {
    return repetition_ != 1 || presence_ != 0 || frequency_ != 0;
  }

  // `count` is the token's entry in the table. Kernels that repeat this must get the same bits, so
  // it leaves the compiler nothing to fuse.
  REPRISE_HOST_DEVICE float Apply(float logit, int32_t count) const {
    if (count == 0) return logit;
    logit = logit < 0 ? logit * repetition_ : logit / repetition_;
    const int32_t times = count / kCountGenerated;
    return times == 0 ? logit : fmaf(-frequency_, static_cast<float>(times), logit) - presence_;
  }

 private:
  float repetition_, presence_, frequency_;
};

}  // namespace reprise::backend

#endif  // REPRISE_BACKEND_SELECTION_MATH_H_
