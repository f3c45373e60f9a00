#include "harness/suite.h"

#include <algorithm>
#include <random>

#include "reprise/copy.h"
#include "reprise/ops/fill_normal.h"
#include "reprise/ops/int8.h"

namespace reprise::benchmarks {
namespace {

auto& Suites() {
  static std::vector<std::pair<const char*, void (*)(Suite&)>> suites;
  return suites;
}

}  // namespace

bool RegisterSuite(const char* name, void (*fill)(Suite&)) {
  Suites().emplace_back(name, fill);
  return true;
}

std::vector<Benchmark> AllBenchmarks(bool on_cpu) {
  std::vector<Benchmark> all;
  for (const auto& [name, fill] : Suites()) {
    Suite suite(name, on_cpu, all);
    fill(suite);
  }
  return all;
}

std::vector<int64_t> Suite::Fitted(Kind kind, std::vector<int64_t> shape) const {
  int64_t excess = on_cpu_ && kind == Kind::kLarge ? 16 : 1;
  for (int64_t& size : shape) {
    const int64_t divisor = std::min(size, excess);
    size /= divisor;
    excess /= divisor;
  }
  return shape;
}

void Suite::Add(Kind kind, std::vector<Parameter> parameters, MakeCall make) {
  all_.push_back({name_, kind, std::move(parameters), std::move(make)});
}

TensorView Operands::Allocate(DType dtype, Dims shape) {
  absl::StatusOr<Tensor> tensor = Tensor::Allocate(stream_, dtype, shape);
  Check(tensor.status());
  if (!tensor.ok()) return {};
  allocated_bytes_ += tensor->memory().size();
  return tensors_.emplace_back(*std::move(tensor));
}

TensorView Operands::Random(DType dtype, Dims shape, float deviation, float mean) {
  const TensorView view = Allocate(dtype, shape);
  Check(ops::FillNormal(stream_, view, ++seed_, mean, deviation));
  return view;
}

TensorView Operands::Zeros(DType dtype, Dims shape) {
  const TensorView view = Allocate(dtype, shape);
  Check(Fill(stream_, view.memory(), 0));
  return view;
}

TensorView Operands::FromHost(DType dtype, Dims shape, const void* elements) {
  const TensorView view = Allocate(dtype, shape);
  Check(Upload(stream_, view.memory(), elements));
  return view;
}

TensorView Operands::Integers(const std::vector<int32_t>& values) {
  return FromHost(DType::kI32, {static_cast<int64_t>(values.size())}, values.data());
}

TensorView Operands::RandomIntegers(Dims shape, int32_t end) {
  const TensorView view = Allocate(DType::kI32, shape);
  std::mt19937 random(++seed_);
  std::uniform_int_distribution<int32_t> uniform(0, end - 1);
  std::vector<int32_t> values(view.memory().size() / sizeof(int32_t));
  for (int32_t& value : values) value = uniform(random);
  Check(Upload(stream_, view.memory(), values.data()));
  return view;
}

void Operands::QuantiseRandom(const TensorView& codes, const TensorView& scales) {
  const absl::StatusOr<Tensor> values = Tensor::Allocate(stream_, DType::kBf16, codes.shape());
  Check(values.status());
  if (!values.ok()) return;
  Check(ops::FillNormal(stream_, *values, ++seed_, 0, 1));
  Check(ops::Quantise(stream_, codes, scales, *values));
}

const ops::Weight* Operands::Weight(DType dtype, Dims shape, float deviation, float mean) {
  absl::StatusOr<ops::Weight> weight =
      ops::Weight::Create(stream_, dtype, shape, [&](const TensorView& view) {
        allocated_bytes_ += view.memory().size();
        if (dtype != DType::kI8) return ops::FillNormal(stream_, view, ++seed_, mean, deviation);
        QuantiseRandom(view, Allocate(DType::kF32, {view.dim(0)}));
        return status_;
      });
  Check(weight.status());
  return &weights_.emplace_back(weight.ok() ? *std::move(weight) : ops::Weight());
}

const ops::Weight* Operands::EncodedWeight(DType dtype, Dims shape, ops::WeightFormat format) {
  const uint64_t seed = ++seed_ << 32;
  absl::StatusOr<ops::Weight> weight = ops::Weight::CreateEncoded(
      stream_, dtype, shape, {format}, [&](int64_t first_row, const TensorView& rows) {
        return ops::FillNormal(stream_, rows, seed + first_row, 0, 0.02F);
      });
  Check(weight.status());
  if (weight.ok()) allocated_bytes_ += weight->bytes();
  return &weights_.emplace_back(weight.ok() ? *std::move(weight) : ops::Weight());
}

}  // namespace reprise::benchmarks
