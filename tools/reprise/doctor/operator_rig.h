// Runs one operator case on a device, and compares it with the CPU and with its own replay.
#ifndef REPRISE_TOOLS_REPRISE_DOCTOR_OPERATOR_RIG_H_
#define REPRISE_TOOLS_REPRISE_DOCTOR_OPERATOR_RIG_H_

#include <cstdint>
#include <deque>
#include <functional>
#include <random>
#include <vector>

#include "doctor/child.h"
#include "reprise/ops.h"
#include "reprise/runtime.h"

namespace reprise::tool::doctor {

// Makes a case's arguments. Their values are the same on every rig, and exact in every dtype. The
// first error is kept for Run, so that a case needs no error handling of its own.
class OperatorRig {
 public:
  using Work = std::function<absl::Status()>;
  using Results = std::vector<std::vector<double>>;  // The elements of each output.

  OperatorRig(StreamView stream, StreamView cpu, DType dtype)
      : stream_(stream), cpu_(cpu), dtype_(dtype) {}

  StreamView stream() const { return stream_; }
  DType dtype() const { return dtype_; }

  // Values from -scale to scale, which is a power of two.
  TensorView Random(DType dtype, Dims shape, float scale = 1);
  const ops::Weight* RandomWeight(DType dtype, Dims shape, float scale = 1,
                                  ops::WeightFormat format = ops::WeightFormat::kPlain);
  TensorView RandomCodes(Dims shape);  // i8. RandomWeight makes such weights too.
  TensorView Integers(Dims shape, const std::vector<int32_t>& values);
  BufferView Raw(const void* data, size_t bytes);

  // A result. Before each run it is set to NaN, or to a copy of `start`.
  TensorView Output(DType dtype, Dims shape);
  TensorView OutputFrom(const TensorView& start);

  bool IsExact(size_t output) const { return !IsFloat(results_[output].view.dtype()); }

  absl::StatusOr<Results> Run(const Work& work);

 private:
  struct Result {
    TensorView view;
    TensorView start;
  };

  BufferView Allocate(size_t bytes);
  absl::StatusOr<std::vector<char>> Recode(const void* data, DType from, DType to, int64_t count);
  absl::StatusOr<std::vector<double>> Read(const TensorView& view);

  const StreamView stream_;
  const StreamView cpu_;  // Converts for the rig, so that no case relies on the device's Convert.
  const DType dtype_;
  std::mt19937 random_;
  absl::Status status_;
  std::vector<Buffer> buffers_;
  std::deque<ops::Weight> weights_;
  std::vector<Result> results_;
};

// Makes the arguments, and returns the work to run on them.
using OperatorCase = OperatorRig::Work (*)(OperatorRig&);

// The reference is the CPU in f32. A replay must equal the eager run exactly.
absl::Status CheckOperator(StreamView stream, DType dtype, OperatorCase make_case, Json& record);

}  // namespace reprise::tool::doctor

#endif  // REPRISE_TOOLS_REPRISE_DOCTOR_OPERATOR_RIG_H_
