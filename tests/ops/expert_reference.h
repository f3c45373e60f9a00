// A mixture of experts in scalar double precision.
#ifndef REPRISE_TESTS_OPS_EXPERT_REFERENCE_H_
#define REPRISE_TESTS_OPS_EXPERT_REFERENCE_H_

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <numeric>
#include <vector>

#include "ops/matrix.h"
#include "reprise/ops/experts.h"

namespace reprise::test {

inline double Logistic(double x) { return 1 / (1 + std::exp(-x)); }

struct ReferenceChoices {
  Numbers ids, weights;
  // The least that a score or a group's must move to change what is chosen; and the least nonzero
  // move that changes that or the order.
  double margin = kInfinity, order_margin = kInfinity;
};

// The indices of the `count` highest scores, the lowest first among equals.
inline Numbers BestOf(const Numbers& scores, int64_t count, ReferenceChoices& margins) {
  std::vector<int64_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](int64_t a, int64_t b) { return scores[a] > scores[b]; });
  for (int64_t i = 1; i <= count && i < static_cast<int64_t>(order.size()); ++i) {
    const double gap = scores[order[i - 1]] - scores[order[i]];
    if (gap > 0) margins.order_margin = std::min(margins.order_margin, gap);
    if (i == count) margins.margin = std::min(margins.margin, gap);
  }
  return {order.begin(), order.begin() + count};
}

// One token's choices. `bias` holds the values of the options' correction, or nothing.
inline ReferenceChoices ReferenceRouting(const Numbers& logits, int64_t chosen,
                                         const ops::RoutingOptions& options, const Numbers& bias) {
  const auto experts = static_cast<int64_t>(logits.size());
  const bool softmax = options.score == ops::RouterScore::kSoftmax;
  const double top = *std::max_element(logits.begin(), logits.end());
  Numbers scores(experts);
  Numbers corrected(experts);
  for (int64_t e = 0; e < experts; ++e) {
    scores[e] = softmax ? std::exp(logits[e] - top) : Logistic(logits[e]);
    // A quarter of a logit moves as fast as a sigmoid can.
    corrected[e] = softmax ? logits[e] / 4 : scores[e] + (bias.empty() ? 0 : bias[e]);
  }
  ReferenceChoices choices;
  if (options.groups > 1) {
    const int64_t size = experts / options.groups;
    Numbers means;
    for (int64_t first = 0; first < experts; first += size) {
      Numbers group(corrected.begin() + first, corrected.begin() + first + size);
      std::sort(group.begin(), group.end(), std::greater<>());
      means.push_back((group[0] + group[1]) / 2);
    }
    const Numbers kept = BestOf(means, options.kept_groups, choices);
    for (int64_t e = 0; e < experts; ++e) {
      if (std::count(kept.begin(), kept.end(), e / size) == 0) corrected[e] = -kInfinity;
    }
  }
  choices.ids = BestOf(corrected, chosen, choices);
  for (const double id : choices.ids) choices.weights.push_back(scores[static_cast<size_t>(id)]);
  const Numbers& terms = options.renormalise ? choices.weights : scores;
  const double total =
      options.renormalise || softmax ? std::accumulate(terms.begin(), terms.end(), 0.0) : 1;
  for (double& weight : choices.weights) weight *= options.scale / total;
  return choices;
}

// x times the transpose of matrix number `index` in `weights`, each of which has `outputs` rows.
inline Numbers ReferenceProduct(const Numbers& x, const Numbers& weights, int64_t index,
                                int64_t outputs, const ops::GroupedLinearOptions& options = {}) {
  Numbers sums(outputs);
  for (int64_t j = 0; j < outputs; ++j) {
    const double* row = weights.data() + (index * outputs + j) * x.size();
    sums[j] = std::inner_product(x.data(), x.data() + x.size(), row, 0.0);
  }
  Numbers y(options.gated ? outputs / 2 : outputs);
  for (size_t j = 0; j < y.size(); ++j) {
    y[j] =
        ReferenceActivation(options.activation, sums[j]) * (options.gated ? sums[y.size() + j] : 1);
  }
  return y;
}

// Adds `weight` times the output of expert number `index` to `y`.
inline void AddReferenceExpert(const Numbers& x, const Numbers& gate_up, const Numbers& down,
                               int64_t index, int64_t inner, ops::Activation activation,
                               double weight, Numbers& y) {
  const Numbers hidden = ReferenceProduct(x, gate_up, index, 2 * inner, {activation, true});
  const Numbers output = ReferenceProduct(hidden, down, index, static_cast<int64_t>(y.size()));
  for (size_t i = 0; i < y.size(); ++i) y[i] += weight * output[i];
}

inline Numbers RowOfNumbers(const Numbers& matrix, int64_t row, int64_t width) {
  return {matrix.begin() + row * width, matrix.begin() + (row + 1) * width};
}

inline void AppendNumbers(Numbers& all, const Numbers& more) {
  all.insert(all.end(), more.begin(), more.end());
}

}  // namespace reprise::test

#endif  // REPRISE_TESTS_OPS_EXPERT_REFERENCE_H_
