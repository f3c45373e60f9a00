// Plain scalar definitions of what Sample computes.
#ifndef REPRISE_TESTS_OPS_SAMPLE_REFERENCE_H_
#define REPRISE_TESTS_OPS_SAMPLE_REFERENCE_H_

#include <algorithm>
#include <cmath>
#include <functional>

#include "ops/matrix.h"

namespace reprise::test {

inline constexpr Tolerance kLogTolerance{2e-5, 2e-6};

inline double ReferenceLogProbability(const Numbers& logits, size_t token) {
  const double peak = *std::max_element(logits.begin(), logits.end());
  double total = 0;
  for (const double logit : logits) total += std::exp(logit - peak);
  return logits[token] - peak - std::log(total);
}

// The lowest logit that top-k, top-p and min-p keep.
inline double ReferenceCut(Numbers logits, const ops::SamplingSettings& settings) {
  std::sort(logits.begin(), logits.end(), std::greater<>());
  const bool limited = settings.top_k > 0 && settings.top_k < static_cast<int64_t>(logits.size());
  const double kth = limited ? logits[settings.top_k - 1] : logits.back();
  while (logits.back() < kth) logits.pop_back();
  const auto weight = [&](double logit) {
    return std::exp((logit - logits[0]) / settings.temperature);
  };
  double total = 0;
  for (const double logit : logits) total += weight(logit);
  double kept = 0;
  double cut = logits[0];
  for (const double logit : logits) {
    if (weight(logit) < settings.min_p) break;
    cut = logit;
    kept += weight(logit);
    if (settings.top_p < 1 && kept >= settings.top_p * total) break;
  }
  return cut;
}

}  // namespace reprise::test

#endif  // REPRISE_TESTS_OPS_SAMPLE_REFERENCE_H_
