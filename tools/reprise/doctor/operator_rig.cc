#include "doctor/operator_rig.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <utility>

namespace reprise::tool::doctor {
namespace {

// Of an element's size plus its output's root mean square.
double OperatorTolerance(DType dtype) {
  if (dtype == DType::kF32) return 1e-4;
  return dtype == DType::kF16 ? 4e-3 : 3e-2;
}

// Returns the largest error, in the tolerance's terms.
absl::StatusOr<double> CompareOutput(const std::vector<double>& actual,
                                     const std::vector<double>& expected, double tolerance) {
  const double typical =
      std::sqrt(std::inner_product(expected.begin(), expected.end(), expected.begin(), 0.0) /
                expected.size());
  double largest = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (actual[i] == expected[i] && std::isfinite(actual[i])) continue;
    const double error = std::abs(actual[i] - expected[i]) / (std::abs(expected[i]) + typical);
    if (!(error <= tolerance)) {
      return Error(Code::kInternal, "element ", i, " is ", actual[i], " and should be ",
                   expected[i]);
    }
    largest = std::max(largest, error);
  }
  return largest;
}

}  // namespace

BufferView OperatorRig::Allocate(size_t bytes) {
  absl::StatusOr<Buffer> buffer = Buffer::Allocate(stream_, bytes);
  status_.Update(buffer.status());
  return buffer.ok() ? buffers_.emplace_back(*std::move(buffer)).view() : BufferView();
}

BufferView OperatorRig::Raw(const void* data, size_t bytes) {
  const BufferView buffer = Allocate(bytes);
  status_.Update(Upload(stream_, buffer, data));
  return buffer;
}

absl::StatusOr<std::vector<char>> OperatorRig::Recode(const void* data, DType from, DType to,
                                                      int64_t count) {
  REPRISE_ASSIGN_OR_RETURN(const Tensor source, Tensor::Allocate(cpu_, from, {count}));
  REPRISE_ASSIGN_OR_RETURN(const Tensor target, Tensor::Allocate(cpu_, to, {count}));
  REPRISE_RETURN_IF_ERROR(Upload(cpu_, source.memory(), data));
  REPRISE_RETURN_IF_ERROR(ops::Convert(cpu_, target, source));
  std::vector<char> bytes(target.memory().size());
  REPRISE_RETURN_IF_ERROR(Download(cpu_, bytes.data(), target.memory()));
  return bytes;
}

TensorView OperatorRig::Random(DType dtype, Dims shape, float scale) {
  std::vector<float> values(*ByteSize(DType::kF32, shape) / sizeof(float));
  for (float& value : values) value = scale * (static_cast<float>(random_() % 257) - 128) / 128;
  const auto bytes = Recode(values.data(), DType::kF32, dtype, values.size());
  status_.Update(bytes.status());
  return {bytes.ok() ? Raw(bytes->data(), bytes->size()) : BufferView(), dtype, shape};
}

TensorView OperatorRig::RandomCodes(Dims shape) {
  std::vector<uint8_t> codes(*ByteSize(DType::kI8, shape));
  for (uint8_t& code : codes) code = static_cast<uint8_t>(random_());
  return {Raw(codes.data(), codes.size()), DType::kI8, shape};
}

const ops::Weight* OperatorRig::RandomWeight(DType dtype, Dims shape, float scale,
                                             ops::WeightFormat format) {
  const TensorView values = dtype == DType::kI8 ? RandomCodes(shape) : Random(dtype, shape, scale);
  const auto copy = [&](const TensorView& view) {
    return Copy(stream_, view.memory(), values.memory());
  };
  absl::StatusOr<ops::Weight> weight = format == ops::WeightFormat::kPlain
                                           ? ops::Weight::Create(stream_, dtype, shape, copy)
                                           : ops::Weight::Encode(stream_, values, {format});
  status_.Update(weight.status());
  return &weights_.emplace_back(std::move(weight).value_or(ops::Weight()));
}

TensorView OperatorRig::Integers(Dims shape, const std::vector<int32_t>& values) {
  return {Raw(values.data(), values.size() * sizeof(int32_t)), DType::kI32, shape};
}

TensorView OperatorRig::Output(DType dtype, Dims shape) {
  results_.push_back({{Allocate(*ByteSize(dtype, shape)), dtype, shape}, {}});
  return results_.back().view;
}

TensorView OperatorRig::OutputFrom(const TensorView& start) {
  const TensorView view = Output(start.dtype(), start.shape());
  results_.back().start = start;
  return view;
}

absl::StatusOr<std::vector<double>> OperatorRig::Read(const TensorView& view) {
  std::vector<int32_t> words(view.elements());
  REPRISE_RETURN_IF_ERROR(Download(stream_, words.data(), view.memory()));
  if (view.dtype() == DType::kI32) return std::vector<double>(words.begin(), words.end());
  REPRISE_ASSIGN_OR_RETURN(const std::vector<char> bytes,
                           Recode(words.data(), view.dtype(), DType::kF32, view.elements()));
  std::vector<float> values(view.elements());
  std::memcpy(values.data(), bytes.data(), bytes.size());
  return std::vector<double>(values.begin(), values.end());
}

absl::StatusOr<OperatorRig::Results> OperatorRig::Run(const Work& work) {
  REPRISE_RETURN_IF_ERROR(status_);
  for (const auto& [view, start] : results_) {
    REPRISE_RETURN_IF_ERROR(start.present() ? Copy(stream_, view.memory(), start.memory())
                                            : Fill(stream_, view.memory(), 0xFF));
  }
  REPRISE_RETURN_IF_ERROR(work());
  Results results;
  for (const Result& result : results_) {
    REPRISE_ASSIGN_OR_RETURN(results.emplace_back(), Read(result.view));
  }
  return results;
}

absl::Status CheckOperator(StreamView stream, DType dtype, OperatorCase make_case, Json& record) {
  REPRISE_ASSIGN_OR_RETURN(const Device host, Device::Open("cpu"));
  REPRISE_ASSIGN_OR_RETURN(const Stream cpu, Stream::Create(host));
  OperatorRig reference(cpu, cpu, DType::kF32);
  REPRISE_ASSIGN_OR_RETURN(const auto expected, reference.Run(make_case(reference)));

  OperatorRig rig(stream, cpu, dtype);
  const OperatorRig::Work work = make_case(rig);
  REPRISE_ASSIGN_OR_RETURN(const auto eager, rig.Run(work));
  double largest = 0;
  for (size_t i = 0; i < eager.size(); ++i) {
    const auto error =
        CompareOutput(eager[i], expected[i], rig.IsExact(i) ? 0 : OperatorTolerance(dtype));
    REPRISE_RETURN_IF_ERROR(
        Annotate(error.status(), absl::StrCat("output ", i, " differs from the CPU's")));
    largest = std::max(largest, *error);
  }
  record["largest_error"] = largest;
  if (!stream.device().Supports(Feature::kGraphs)) return absl::OkStatus();

  REPRISE_ASSIGN_OR_RETURN(const Graph graph, Graph::Capture(stream, work));
  REPRISE_ASSIGN_OR_RETURN(const auto replayed, rig.Run([&] { return graph.Launch(stream); }));
  for (size_t i = 0; i < eager.size(); ++i) {
    REPRISE_RETURN_IF_ERROR(Annotate(CompareOutput(replayed[i], eager[i], 0).status(),
                                     absl::StrCat("a replay's output ", i, " differs from eager")));
  }
  return absl::OkStatus();
}

}  // namespace reprise::tool::doctor
