// Scalar arithmetic that defines an operator's result, shared by CPU and GPU kernels.
#ifndef REPRISE_BACKEND_KERNEL_MATH_H_
#define REPRISE_BACKEND_KERNEL_MATH_H_

#include <cmath>
#include <cstdint>
#include <cstring>

#include "reprise/host_device.h"
#include "reprise/ops/types.h"

namespace reprise::backend {

REPRISE_HOST_DEVICE inline float FloatOfBits(uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof(value));
  return value;
}

REPRISE_HOST_DEVICE inline uint32_t BitsOfFloat(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof(bits));
  return bits;
}

REPRISE_HOST_DEVICE inline float Activate(ops::Activation activation, float x) {
  switch (activation) {
    case ops::Activation::kSilu:
      return x / (1.0F + expf(-x));
    case ops::Activation::kGeluTanh:
      return 0.5F * x * (1.0F + tanhf(0.7978845608F * (x + 0.044715F * x * x * x)));
    case ops::Activation::kGeluErf:
      return 0.5F * x * (1.0F + erff(0.7071067812F * x));
    case ops::Activation::kNone:
      break;
  }
  return x;
}

// The `counter`th number of the SplitMix64 sequence that starts at `key`.
REPRISE_HOST_DEVICE inline uint64_t RandomBits(uint64_t key, uint64_t counter) {
  uint64_t bits = key + (counter + 1) * 0x9e3779b97f4a7c15ULL;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebULL;
  return bits ^ (bits >> 31);
}

// Uniform in (0, 1), with full precision near 0.
REPRISE_HOST_DEVICE inline float UnitInterval(uint32_t bits) {
  return fminf((static_cast<float>(bits) + 0.5F) * 0x1p-32F, 1.0F - 0x1p-24F);
}

// Element `index` of FillNormal, before its mean and deviation.
REPRISE_HOST_DEVICE inline float StandardNormal(uint64_t seed, int64_t index) {
  const uint64_t bits = RandomBits(RandomBits(seed, 0), static_cast<uint64_t>(index));
  return sqrtf(-2.0F * logf(UnitInterval(static_cast<uint32_t>(bits >> 32)))) *
         cosf(6.2831853072F * UnitInterval(static_cast<uint32_t>(bits)));
}

// A draw depends on the seed and the position alone, never on the row or its neighbours.
REPRISE_HOST_DEVICE inline uint64_t DrawKey(uint64_t seed, int32_t position) {
  return RandomBits(RandomBits(seed, 0), static_cast<uint64_t>(position));
}

inline constexpr float kMaxGumbelNoise = 23.0F;

// Sampling takes the kept token with the highest (logit - max) / temperature + GumbelNoise. That
// is a draw from the softmax, and needs no running sum whose order could differ between devices.
REPRISE_HOST_DEVICE inline float GumbelNoise(uint64_t key, int32_t token) {
  const uint64_t bits = RandomBits(key, static_cast<uint64_t>(token));
  return -logf(-log1pf(-UnitInterval(static_cast<uint32_t>(bits >> 32))));
}

}  // namespace reprise::backend

#endif  // REPRISE_BACKEND_KERNEL_MATH_H_
