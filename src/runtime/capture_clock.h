// The order of work among the streams of one capture.
#ifndef REPRISE_RUNTIME_CAPTURE_CLOCK_H_
#define REPRISE_RUNTIME_CAPTURE_CLOCK_H_

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace reprise::internal {

// A vector clock: for each stream of the capture, how many of its calls come before a given point.
class CaptureClock {
 public:
  void Tick(size_t stream) {
    if (counts_.size() <= stream) counts_.resize(stream + 1);
    ++counts_[stream];
  }

  void Merge(const CaptureClock& other) {
    counts_.resize(std::max(counts_.size(), other.counts_.size()));
    for (size_t i = 0; i < other.counts_.size(); ++i) {
      counts_[i] = std::max(counts_[i], other.counts_[i]);
    }
  }

  // Whether all work before `other` also comes before this point.
  bool Follows(const CaptureClock& other) const {
    for (size_t i = 0; i < other.counts_.size(); ++i) {
      if (other.counts_[i] > (i < counts_.size() ? counts_[i] : 0)) return false;
    }
    return true;
  }

 private:
  std::vector<uint64_t> counts_;
};

}  // namespace reprise::internal

#endif  // REPRISE_RUNTIME_CAPTURE_CLOCK_H_
