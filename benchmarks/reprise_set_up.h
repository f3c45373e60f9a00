// Reprise's objects for a benchmark, on the device that REPRISE_BENCH_DEVICE names.
#ifndef REPRISE_BENCHMARKS_REPRISE_SET_UP_H_
#define REPRISE_BENCHMARKS_REPRISE_SET_UP_H_

#include <cstdlib>
#include <iostream>
#include <utility>
#include <vector>

#include "reprise/ops.h"
#include "reprise/runtime.h"

namespace reprise::benchmarks {

inline void Check(const absl::Status& status) {
  if (status.ok()) return;
  std::cerr << status.message() << "\n";
  std::_Exit(1);
}

template <class T>
T Take(absl::StatusOr<T>&& result) {
  Check(result.status());
  return *std::move(result);
}

inline Device BenchDevice() {
  static const Device kDevice = [] {
    const char* name = std::getenv("REPRISE_BENCH_DEVICE");
    return Take(Device::Open(name == nullptr ? "auto" : name));
  }();
  return kDevice;
}

struct OwnStream {
  void Drain() const { Check(stream.Synchronize()); }
  void Trim() const { Check(pool.Trim()); }
  size_t ReservedBytes() const { return pool.stats().reserved_bytes; }

  const Pool pool = BenchDevice().pool();
  const Stream stream = Take(Stream::Create(BenchDevice()));
};

// One small operator, which is one kernel.
struct OneNorm : OwnStream {
  static constexpr int64_t kWidth = 128;

  OneNorm() { Check(Fill(stream, x.memory(), 0)); }
  absl::Status operator()() const { return ops::RmsNorm(stream, x, x, weight, 1e-5F); }

  const Tensor x = Take(Tensor::Allocate(stream, DType::kF32, {1, kWidth}));
  const ops::Weight weight = Take(
      ops::Weight::FromHost(stream, DType::kF32, {kWidth}, std::vector<float>(kWidth, 1).data()));
};

}  // namespace reprise::benchmarks

#endif  // REPRISE_BENCHMARKS_REPRISE_SET_UP_H_
