// How a group of operators registers its benchmarks. <group>.py holds their PyTorch twins.
//
//   REPRISE_BENCHMARKS(Scale) {  // `suite` is the Suite.
//     for (const int64_t rows : {1, 8192}) {
//       suite.Add(rows == 1 ? Kind::kDecode : Kind::kLarge, {{"rows", rows}, {"dtype", dtype}},
//                 [=](Operands& make) -> Call {
//                   const TensorView x = make.Random(dtype, {rows, 4096});
//                   const TensorView y = make.Zeros(dtype, {rows, 4096});
//                   make.Moves(x.memory().size() + y.memory().size());
//                   return [=](StreamView stream) { return ops::Scale(stream, y, x, 3); };
//                 });
//     }
//   }
#ifndef REPRISE_BENCHMARKS_OPERATORS_HARNESS_SUITE_H_
#define REPRISE_BENCHMARKS_OPERATORS_HARNESS_SUITE_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "reprise/ops/weight.h"
#include "reprise/status.h"
#include "reprise/stream.h"
#include "reprise/tensor.h"

namespace reprise::benchmarks {

enum class Kind : uint8_t { kDecode, kLarge, kOdd };

// A keyword argument of the PyTorch twin. One whose name ends in "dtype" arrives as a torch.dtype.
struct Parameter {
  template <class T>
  Parameter(const char* key, const T& given) : name(key) {
    if constexpr (std::is_same_v<T, DType>) {
      value = std::string(DTypeName(given));
    } else if constexpr (std::is_same_v<T, bool> || std::is_same_v<T, std::vector<int64_t>>) {
      value = given;
    } else if constexpr (std::is_integral_v<T>) {
      value = static_cast<int64_t>(given);
    } else if constexpr (std::is_floating_point_v<T>) {
      value = static_cast<double>(given);
    } else {
      value = std::string(given);
    }
  }

  std::string name;
  std::variant<bool, int64_t, double, std::string, std::vector<int64_t>> value;
};

// Makes and owns contiguous operands. After a failure they are absent, and the case reports it.
class Operands {
 public:
  explicit Operands(StreamView stream) : stream_(stream) {}

  TensorView Random(DType dtype, Dims shape, float deviation = 1, float mean = 0);
  TensorView Zeros(DType dtype, Dims shape);
  TensorView FromHost(DType dtype, Dims shape, const void* elements);
  TensorView Integers(const std::vector<int32_t>& values);  // i32 [values.size()]
  TensorView RandomIntegers(Dims shape, int32_t end);       // i32, from 0 to end - 1.
  // Writes the codes and scales of normal values, as Weight does for i8.
  void QuantiseRandom(const TensorView& codes, const TensorView& scales);
  const ops::Weight* Weight(DType dtype, Dims shape, float deviation = 0.02F, float mean = 0);
  const ops::Weight* EncodedWeight(DType dtype, Dims shape, ops::WeightFormat format);

  // Marks the case as memory-bound: one call must read and write this many bytes in all.
  void Moves(size_t bytes) { moved_bytes_ = bytes; }
  // Keeps the operands out of the cache, as a model's weights are. Large cases always do.
  void Cold() { cold_ = true; }

  // For any other set-up.
  StreamView stream() const { return stream_; }
  void Check(const absl::Status& status) { status_.Update(status); }

  const absl::Status& status() const { return status_; }
  size_t moved_bytes() const { return moved_bytes_; }
  size_t allocated_bytes() const { return allocated_bytes_; }
  bool cold() const { return cold_; }

 private:
  TensorView Allocate(DType dtype, Dims shape);

  StreamView stream_;
  absl::Status status_;
  std::list<Tensor> tensors_;
  std::list<ops::Weight> weights_;
  uint64_t seed_ = 0;
  size_t moved_bytes_ = 0;
  size_t allocated_bytes_ = 0;
  bool cold_ = false;
};

using Call = std::function<absl::Status(StreamView)>;
// Makes one copy of the operands. It runs many times for a case that must defeat the cache.
using MakeCall = std::function<Call(Operands&)>;

struct Benchmark {
  std::string name;
  Kind kind;
  std::vector<Parameter> parameters;
  MakeCall make;
};

class Suite {
 public:
  Suite(const char* name, bool on_cpu, std::vector<Benchmark>& all)
      : name_(name), on_cpu_(on_cpu), all_(all) {}

  void Add(Kind kind, std::vector<Parameter> parameters, MakeCall make);

  // A size that suits the device.
  template <class T>
  T GpuOrCpu(T on_gpu, T on_cpu) const {
    return on_cpu_ ? on_cpu : on_gpu;
  }
  // On the CPU, a large case keeps a sixteenth of its elements. Its first axes shrink.
  std::vector<int64_t> Fitted(Kind kind, std::vector<int64_t> shape) const;
  int64_t Fitted(Kind kind, int64_t size) const { return Fitted(kind, std::vector{size})[0]; }

 private:
  const char* name_;
  bool on_cpu_;
  std::vector<Benchmark>& all_;
};

bool RegisterSuite(const char* name, void (*fill)(Suite&));
std::vector<Benchmark> AllBenchmarks(bool on_cpu);

}  // namespace reprise::benchmarks

#define REPRISE_BENCHMARKS(name)                               \
  void Add##name(::reprise::benchmarks::Suite& suite);         \
  [[maybe_unused]] const bool k##name##Registered =            \
      ::reprise::benchmarks::RegisterSuite(#name, &Add##name); \
  void Add##name(::reprise::benchmarks::Suite& suite)

#endif  // REPRISE_BENCHMARKS_OPERATORS_HARNESS_SUITE_H_
