// Plain types that operators share with their kernels.
#ifndef REPRISE_OPS_TYPES_H_
#define REPRISE_OPS_TYPES_H_

#include <cstdint>

namespace reprise::ops {

enum class NormKind : uint8_t { kNone, kRms, kLayer };

enum class Activation : uint8_t { kNone, kSilu, kGeluTanh, kGeluErf };

// kPacked holds bf16 in about 12 bits, and loses nothing. The integer formats round.
enum class WeightFormat : uint8_t { kPlain, kPacked, kInt8, kInt4 };

enum class SortOrder : uint8_t { kAscending, kDescending };

enum class TokenSource : uint8_t { kPrompt, kGenerated };

// How one row is sampled. It lives in device memory, so one graph serves any settings.
struct SamplingSettings {
  uint64_t seed = 0;
  int64_t top_k = 0;      // 0, or the vocabulary's size and above, keeps every token.
  float temperature = 0;  // 0 takes the likeliest token, and the lowest id among equals.
  float top_p = 1;
  float min_p = 0;
  // See reprise/ops/penalties.h.
  float repetition_penalty = 1;  // One that is not above 0 counts as 1.
  float presence_penalty = 0;
  float frequency_penalty = 0;
};

// The token of a row whose logits hold NaN or +infinity, or nothing above -infinity.
inline constexpr int32_t kFailedToken = -1;

struct SampledToken {
  int32_t token;
  float logprob;  // Under the plain softmax: before penalties, temperature and filters.
};

}  // namespace reprise::ops

#endif  // REPRISE_OPS_TYPES_H_
