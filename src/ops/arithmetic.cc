#include "reprise/ops/arithmetic.h"

#include "ops/launcher.h"
#include "ops/strided.h"
#include "reprise/ops/activation.h"

namespace reprise::ops {
namespace {

// An operator that computes y = kind(activation(a), b), and what it calls its operands.
struct MapOperator {
  const char* name;
  backend::MapKind kind;
  const char* a = "a";
  const char* b = "b";
  Activation activation = Activation::kNone;
};

// Absent for a number.
absl::StatusOr<TensorView> BroadcastOperand(const char* name, const TensorOrNumber& operand,
                                            const TensorView& y) {
  if (operand.is_number()) return TensorView();
  REPRISE_RETURN_IF_ERROR(CheckDType(name, operand.view(), y.dtype()));
  return BroadcastTo(name, operand.view(), "y", y);
}

absl::Status RunMapOperator(StreamView stream, const MapOperator& map, const TensorView& y,
                            const TensorOrNumber& a, const TensorOrNumber& b,
                            SourceLocation where) {
  const auto run = [&](const Launcher& launcher) -> absl::Status {
    REPRISE_RETURN_IF_ERROR(CheckFloat("y", y));
    REPRISE_ASSIGN_OR_RETURN(const TensorView left, BroadcastOperand(map.a, a, y));
    REPRISE_ASSIGN_OR_RETURN(const TensorView right, BroadcastOperand(map.b, b, y));
    REPRISE_RETURN_IF_ERROR(CheckOutput("y", y, {}, {&left, &right}));
    if (y.empty()) return absl::OkStatus();
    return launcher.Launch(&backend::KernelTable::map,
                           backend::MapParams{StridedOf(y, left, right),
                                              ElementsOf(y),
                                              {left.data(), y.dtype(), a.number()},
                                              {right.data(), y.dtype(), b.number()},
                                              map.kind,
                                              map.activation});
  };
  return RunOperator(stream, map.name, std::tie(y, a.view(), b.view()),
                     std::tuple(a.number(), b.number(), map.activation), where, run);
}

}  // namespace

absl::Status Add(StreamView stream, const TensorView& y, const TensorOrNumber& a,
                 const TensorOrNumber& b, SourceLocation where) {
  return RunMapOperator(stream, {"Add", backend::MapKind::kAdd}, y, a, b, where);
}

absl::Status Subtract(StreamView stream, const TensorView& y, const TensorOrNumber& a,
                      const TensorOrNumber& b, SourceLocation where) {
  return RunMapOperator(stream, {"Subtract", backend::MapKind::kSubtract}, y, a, b, where);
}

absl::Status Multiply(StreamView stream, const TensorView& y, const TensorOrNumber& a,
                      const TensorOrNumber& b, SourceLocation where) {
  return RunMapOperator(stream, {"Multiply", backend::MapKind::kMultiply}, y, a, b, where);
}

absl::Status Divide(StreamView stream, const TensorView& y, const TensorOrNumber& a,
                    const TensorOrNumber& b, SourceLocation where) {
  return RunMapOperator(stream, {"Divide", backend::MapKind::kDivide}, y, a, b, where);
}

absl::Status Minimum(StreamView stream, const TensorView& y, const TensorOrNumber& a,
                     const TensorOrNumber& b, SourceLocation where) {
  return RunMapOperator(stream, {"Minimum", backend::MapKind::kMinimum}, y, a, b, where);
}

absl::Status Maximum(StreamView stream, const TensorView& y, const TensorOrNumber& a,
                     const TensorOrNumber& b, SourceLocation where) {
  return RunMapOperator(stream, {"Maximum", backend::MapKind::kMaximum}, y, a, b, where);
}

absl::Status Activate(StreamView stream, const TensorView& y, const TensorView& x,
                      Activation activation, SourceLocation where) {
  return RunMapOperator(stream, {"Activate", backend::MapKind::kMultiply, "x", "", activation}, y,
                        x, 1.0F, where);
}

absl::Status ActivateGated(StreamView stream, const TensorView& y, const TensorView& gate,
                           const TensorView& value, Activation activation, SourceLocation where) {
  return RunMapOperator(stream,
                        {"ActivateGated", backend::MapKind::kMultiply, "gate", "value", activation},
                        y, gate, value, where);
}

}  // namespace reprise::ops
