#include "reprise/ops/recurrent.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "ops/arguments.h"
#include "ops/attention_arguments.h"
#include "ops/launcher.h"
#include "reprise/backend/rounding.h"

namespace reprise::ops {
namespace {

// Kernels count rows, channels and the elements of a slot in 32 bits.
constexpr int64_t kMaxRecurrentCount = int64_t{1} << 30;

// `pieces` is how many blocks a kernel may give to one row.
absl::StatusOr<backend::RecurrentRows> CheckRecurrentBatch(const RecurrentBatch& batch,
                                                           int64_t rows, int64_t pieces,
                                                           int64_t slot_count) {
  REPRISE_RETURN_IF_ERROR(CheckTensor("positions", batch.positions, DType::kI32, {rows}));
  REPRISE_RETURN_IF_ERROR(CheckTensor("slots", batch.slots, DType::kI32, {kAny}));
  const int64_t sequences = batch.slots.dim(0);
  REPRISE_ASSIGN_OR_RETURN(const backend::SequenceRows division,
                           CheckSequenceRows("row_starts", batch.row_starts, sequences, rows));
  if (rows + sequences > kMaxRecurrentCount / std::max<int64_t>(pieces, 1)) {
    return Invalid(rows, " rows of this width are too many for one call; divide them among calls");
  }
  return backend::RecurrentRows{static_cast<int32_t>(sequences),
                                division,
                                DataOf<int32_t>(batch.positions),
                                DataOf<int32_t>(batch.slots),
                                static_cast<int32_t>(std::min<int64_t>(slot_count, INT32_MAX)),
                                batch.history_is_settled};
}

absl::Status CheckStatePool(const char* name, const TensorView& pool, Dims shape) {
  REPRISE_RETURN_IF_ERROR(CheckTensor(name, pool, DType::kF32, shape));
  if (pool.elements() != 0 && pool.Select(0, 0).contiguous() &&
      pool.Select(0, 0).elements() <= kMaxRecurrentCount) {
    return absl::OkStatus();
  }
  return Invalid(name, " is ", pool.ToString(),
                 ", but must have at least one slot, each contiguous and of 1 to 2^30 elements");
}

absl::StatusOr<backend::ConvSpec> CheckCausalConv(const CausalConv& conv, const TensorView& x,
                                                  int64_t slot_count) {
  const TensorView& weight = ViewOf(conv.weight);
  const int64_t channels = x.dim(1);
  REPRISE_RETURN_IF_ERROR(
      CheckTensor("the convolution's weight", weight, x.dtype(), {channels, kAny}));
  REPRISE_RETURN_IF_ERROR(
      CheckOptional("the convolution's bias", conv.bias, x.dtype(), {channels}));
  REPRISE_RETURN_IF_ERROR(CheckStatePool("the convolution's pool of states", conv.states,
                                         {slot_count, weight.dim(1), channels}));
  return backend::ConvSpec{weight.data(),
                           ViewOf(conv.bias).data(),
                           static_cast<int32_t>(channels),
                           static_cast<int32_t>(weight.dim(1)),
                           conv.activation,
                           DataOf<float>(conv.states),
                           conv.states.stride(0)};
}

absl::StatusOr<backend::CausalConvParams> CheckCausalConv1d(const TensorView& y,
                                                            const TensorView& x,
                                                            const CausalConv& conv,
                                                            const RecurrentBatch& batch) {
  REPRISE_RETURN_IF_ERROR(CheckFloatTensor("x", x, {kAny, kAny}));
  REPRISE_RETURN_IF_ERROR(CheckTensor("y", y, x.dtype(), x.shape()));
  REPRISE_ASSIGN_OR_RETURN(const backend::ConvSpec spec, CheckCausalConv(conv, x, kAny));
  REPRISE_ASSIGN_OR_RETURN(
      const backend::RecurrentRows rows,
      CheckRecurrentBatch(batch, x.dim(0), DivideUp(x.dim(1), backend::kConvPiece),
                          conv.states.dim(0)));
  const ViewList inputs = {&x, &batch.positions, &batch.slots, &batch.row_starts};
  REPRISE_RETURN_IF_ERROR(CheckOutput("y", y, inputs));
  REPRISE_RETURN_IF_ERROR(CheckOutput("y", y, {&conv.states}));
  REPRISE_RETURN_IF_ERROR(CheckOutput("the convolution's pool of states", conv.states, inputs));
  return backend::CausalConvParams{x.dtype(), rows, spec, RowsOf(x), RowsOf(y)};
}

// Fills in the heads and their sizes.
absl::Status CheckDeltaHeads(const GatedDeltaNetArgs& args, backend::DeltaParams& params) {
  REPRISE_RETURN_IF_ERROR(CheckStatePool("states", args.states, {kAny, kAny, kAny, kAny}));
  const int64_t value_heads = args.states.dim(1);
  const int64_t value_size = args.states.dim(2);
  const int64_t key_size = args.states.dim(3);
  if (std::max(key_size, value_size) > backend::kMaxDeltaHeadSize) {
    return Invalid("states is ", args.states.ToString(),
                   ", but its value size and key size must be at most ",
                   backend::kMaxDeltaHeadSize);
  }
  const int64_t queries_and_keys = args.qkv.dim(1) - value_heads * value_size;
  const int64_t key_heads = queries_and_keys / (2 * key_size);
  if (queries_and_keys % (2 * key_size) != 0 || key_heads <= 0 || value_heads % key_heads != 0 ||
      args.qkv.dim(1) > kMaxRecurrentCount) {
    return Invalid("qkv is ", args.qkv.ToString(), ", but its rows must hold queries and keys of ",
                   key_size, " for a number of heads that divides ", value_heads, ", then ",
                   value_heads, " values of ", value_size);
  }
  params.key_heads = static_cast<int32_t>(key_heads);
  params.value_heads = static_cast<int32_t>(value_heads);
  params.key_size = static_cast<int32_t>(key_size);
  params.value_size = static_cast<int32_t>(value_size);
  return absl::OkStatus();
}

absl::Status CheckDeltaGates(const GatedDeltaNetArgs& args, int64_t heads) {
  const DType dtype = args.a.dtype() == DType::kF32 ? DType::kF32 : args.qkv.dtype();
  REPRISE_RETURN_IF_ERROR(CheckTensor("a", args.a, dtype, {args.qkv.dim(0), heads}));
  REPRISE_RETURN_IF_ERROR(CheckTensor("b", args.b, dtype, args.a.shape()));
  REPRISE_RETURN_IF_ERROR(CheckOptional("a_log", args.a_log, DType::kF32, {heads}));
  REPRISE_RETURN_IF_ERROR(CheckOptional("dt_bias", args.dt_bias, DType::kF32, {heads}));
  if (ViewOf(args.a_log).present() != ViewOf(args.dt_bias).present()) {
    return Invalid("give both a_log and dt_bias, or neither");
  }
  return absl::OkStatus();
}

absl::Status CheckDeltaOutputs(const TensorView& out, const GatedDeltaNetArgs& args) {
  const RecurrentBatch& batch = args.batch;
  const ViewList inputs = {&args.qkv,        &args.a,      &args.b,          &args.gate,
                           &batch.positions, &batch.slots, &batch.row_starts};
  REPRISE_RETURN_IF_ERROR(CheckOutput("out", out, inputs));
  REPRISE_RETURN_IF_ERROR(CheckOutput("states", args.states, inputs));
  REPRISE_RETURN_IF_ERROR(CheckOutput("out", out, {&args.states, &args.conv.states}));
  if (!args.conv.states.present()) return absl::OkStatus();
  REPRISE_RETURN_IF_ERROR(CheckOutput("states", args.states, {&args.conv.states}));
  return CheckOutput("the convolution's pool of states", args.conv.states, inputs);
}

absl::StatusOr<backend::DeltaParams> CheckGatedDeltaNet(const TensorView& out,
                                                        const GatedDeltaNetArgs& args) {
  const DType dtype = args.qkv.dtype();
  REPRISE_RETURN_IF_ERROR(CheckFloatTensor("qkv", args.qkv, {kAny, kAny}));
  backend::DeltaParams params = {};
  REPRISE_RETURN_IF_ERROR(CheckDeltaHeads(args, params));
  const int64_t rows = args.qkv.dim(0);
  const int64_t heads = params.value_heads;
  REPRISE_RETURN_IF_ERROR(CheckTensor("out", out, dtype, {rows, heads * params.value_size}));
  REPRISE_RETURN_IF_ERROR(CheckDeltaGates(args, heads));
  if (ViewOf(args.conv.weight).present()) {
    REPRISE_ASSIGN_OR_RETURN(params.conv, CheckCausalConv(args.conv, args.qkv, args.states.dim(0)));
  } else if (args.conv.states.present() || ViewOf(args.conv.bias).present() ||
             args.conv.activation != Activation::kNone) {
    return Invalid("the convolution has no weight; give it one, or leave all of conv unset");
  }
  const int64_t pieces = std::max(heads * DivideUp(params.value_size, backend::kDeltaPiece),
                                  DivideUp(args.qkv.dim(1), backend::kConvPiece));
  REPRISE_ASSIGN_OR_RETURN(params.batch,
                           CheckRecurrentBatch(args.batch, rows, pieces, args.states.dim(0)));
  REPRISE_RETURN_IF_ERROR(CheckOptional("norm", args.norm, dtype, {params.value_size}));
  REPRISE_RETURN_IF_ERROR(CheckOptional("gate", args.gate, dtype, out.shape()));
  if (!std::isfinite(args.scale) || !std::isfinite(args.norm_epsilon) || args.norm_epsilon < 0) {
    return Invalid("scale and norm_epsilon must be finite, and norm_epsilon not negative");
  }
  REPRISE_RETURN_IF_ERROR(CheckDeltaOutputs(out, args));

  params.dtype = dtype;
  params.qkv = RowsOf(args.qkv);
  params.out = RowsOf(out);
  params.ab_dtype = args.a.dtype();
  params.a = RowsOf(args.a);
  params.b = RowsOf(args.b);
  params.a_log = DataOf<float>(ViewOf(args.a_log));
  params.dt_bias = DataOf<float>(ViewOf(args.dt_bias));
  params.states = DataOf<float>(args.states);
  params.slot_stride = args.states.stride(0);
  params.normalize_qk = args.normalize_qk;
  params.scale = args.scale != 0 ? args.scale : 1 / std::sqrt(static_cast<float>(params.key_size));
  params.norm = ViewOf(args.norm).data();
  params.norm_epsilon = args.norm_epsilon;
  params.gate = RowsOf(args.gate);
  return params;
}

absl::Status LaunchGatedDeltaNet(const Launcher& launcher, backend::DeltaParams params) {
  using Table = backend::KernelTable;
  if (const auto* step = launcher.Find(&Table::delta_step, params)) {
    return launcher.Launch(*step, params);
  }
  if (params.conv.weight == nullptr) return launcher.Launch(&Table::delta_rule, params);
  const size_t row_bytes = params.conv.channels * SizeOf(params.dtype);
  REPRISE_ASSIGN_OR_RETURN(const Scratch convolved,
                           launcher.AllocateScratch(params.batch.rows.rows * row_bytes));
  const backend::Rows qkv = {convolved.data, params.conv.channels};
  const backend::CausalConvParams conv = {params.dtype, params.batch, params.conv, params.qkv, qkv};
  params.qkv = qkv;
  params.conv = {};
  const auto* rule = launcher.Find(&Table::delta_rule, params);
  if (rule == nullptr || rule->scratch_bytes == nullptr) {
    REPRISE_RETURN_IF_ERROR(launcher.Launch(&Table::causal_conv, conv));
    return launcher.Launch(&Table::delta_rule, params);
  }
  // Before the convolution advances its states, so that a call which finds no memory can be
  // repeated.
  REPRISE_ASSIGN_OR_RETURN(const Scratch scratch, launcher.AllocateScratch(rule->scratch_bytes(
                                                      params, launcher.properties())));
  REPRISE_RETURN_IF_ERROR(launcher.Launch(&Table::causal_conv, conv));
  return launcher.Launch(*rule, params, scratch.data);
}

}  // namespace

absl::Status CausalConv1d(StreamView stream, const TensorView& y, const TensorView& x,
                          const CausalConv& conv, const RecurrentBatch& batch,
                          SourceLocation where) {
  const auto run = [&](const Launcher& launcher) -> absl::Status {
    REPRISE_ASSIGN_OR_RETURN(const backend::CausalConvParams params,
                             CheckCausalConv1d(y, x, conv, batch));
    if (y.empty()) return absl::OkStatus();
    return launcher.Launch(&backend::KernelTable::causal_conv, params);
  };
  return RunOperator(stream, "CausalConv1d",
                     std::tie(y, x, ViewOf(conv.weight), ViewOf(conv.bias), conv.states,
                              batch.positions, batch.slots, batch.row_starts),
                     std::tie(conv.activation, batch.history_is_settled), where, run);
}

absl::Status GatedDeltaNet(StreamView stream, const TensorView& out, const GatedDeltaNetArgs& args,
                           SourceLocation where) {
  const auto run = [&](const Launcher& launcher) -> absl::Status {
    REPRISE_ASSIGN_OR_RETURN(const backend::DeltaParams params, CheckGatedDeltaNet(out, args));
    return out.empty() ? absl::OkStatus() : LaunchGatedDeltaNet(launcher, params);
  };
  const RecurrentBatch& batch = args.batch;
  const CausalConv& conv = args.conv;
  return RunOperator(
      stream, "GatedDeltaNet",
      std::tie(out, args.qkv, args.a, args.b, args.states, batch.positions, batch.slots,
               batch.row_starts, ViewOf(args.a_log), ViewOf(args.dt_bias), ViewOf(conv.weight),
               ViewOf(conv.bias), conv.states, ViewOf(args.norm), args.gate),
      std::tie(batch.history_is_settled, conv.activation, args.normalize_qk, args.scale,
               args.norm_epsilon),
      where, run);
}

}  // namespace reprise::ops
