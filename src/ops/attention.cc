#include "reprise/ops/attention.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "ops/arguments.h"
#include "ops/launcher.h"

namespace reprise::ops {
namespace {

absl::Status CheckCache(const AttentionArgs& args) {
  const TensorView& keys = args.keys;
  REPRISE_RETURN_IF_ERROR(CheckTensor("keys", keys, args.qkv.dtype(), {kAny, kAny, kAny, kAny}));
  REPRISE_RETURN_IF_ERROR(CheckTensor("values", args.values, keys.dtype(), keys.shape()));
  const int64_t page_size = keys.dim(2);
  const int64_t head_size = keys.dim(3);
  if (keys.elements() == 0 || (page_size & (page_size - 1)) != 0 || head_size % 2 != 0 ||
      head_size > backend::kMaxHeadSize || keys.dim(0) > INT32_MAX ||
      keys.Select(0, 0).elements() > INT32_MAX) {
    return Invalid(
        "keys is ", keys.ToString(),
        ", but must have pages whose size is a power of two, and an even head size of at most ",
        backend::kMaxHeadSize);
  }
  if (!keys.Select(0, 0).contiguous() || !args.values.Select(0, 0).contiguous() ||
      (keys.dim(0) > 1 && keys.stride(0) != args.values.stride(0))) {
    return Invalid("each page must be contiguous, and keys and values must have one page stride");
  }
  REPRISE_RETURN_IF_ERROR(
      CheckOutput("keys", keys, {&args.values, &args.qkv, &args.positions, &args.page_table}));
  return CheckOutput("values", args.values, {&args.qkv, &args.positions, &args.page_table});
}

absl::Status CheckHeadPrologue(const AttentionArgs& args, int64_t head_size) {
  const DType dtype = args.qkv.dtype();
  REPRISE_RETURN_IF_ERROR(CheckOptional("query_norm", args.query_norm, dtype, {head_size}));
  REPRISE_RETURN_IF_ERROR(CheckOptional("key_norm", args.key_norm, dtype, {head_size}));
  REPRISE_RETURN_IF_ERROR(CheckOptional("rope", args.rope, DType::kF32, {kAny, head_size}));
  if (ViewOf(args.query_norm).present() != ViewOf(args.key_norm).present()) {
    return Invalid("give both query_norm and key_norm, or neither");
  }
  if (!std::isfinite(args.scale) || !std::isfinite(args.norm_epsilon) || args.norm_epsilon < 0) {
    return Invalid("scale and norm_epsilon must be finite, and norm_epsilon not negative");
  }
  return absl::OkStatus();
}

absl::StatusOr<backend::AttentionParams> CheckAttention(const TensorView& out,
                                                        const AttentionArgs& args) {
  const DType dtype = args.qkv.dtype();
  REPRISE_RETURN_IF_ERROR(CheckFloat("qkv", args.qkv));
  REPRISE_RETURN_IF_ERROR(CheckTensor("qkv", args.qkv, dtype, {kAny, kAny}));
  REPRISE_RETURN_IF_ERROR(CheckCache(args));
  const int64_t rows = args.qkv.dim(0);
  const int64_t kv_heads = args.keys.dim(1);
  const int64_t page_size = args.keys.dim(2);
  const int64_t head_size = args.keys.dim(3);
  const int64_t heads = args.qkv.dim(1) / head_size - 2 * kv_heads;
  if (args.qkv.dim(1) % head_size != 0 || heads <= 0 || heads % kv_heads != 0) {
    return Invalid("qkv is ", args.qkv.ToString(), ", but its rows must hold a multiple of ",
                   kv_heads, " query heads, then ", kv_heads, " keys and values, each of ",
                   head_size);
  }
  REPRISE_RETURN_IF_ERROR(CheckTensor("out", out, dtype, {rows, heads * head_size}));
  REPRISE_RETURN_IF_ERROR(CheckTensor("positions", args.positions, DType::kI32, {rows}));
  REPRISE_RETURN_IF_ERROR(CheckTensor("page_table", args.page_table, DType::kI32, {kAny, kAny}));
  const int64_t sequences = args.page_table.dim(0);
  if (!args.page_table.contiguous() || args.page_table.dim(1) > INT32_MAX ||
      (rows != 0 && (args.page_table.elements() == 0 || rows % sequences != 0))) {
    return Invalid("page_table is ", args.page_table.ToString(),
                   ", but must be contiguous, with a number of sequences that divides the ", rows,
                   " rows");
  }
  if (rows * heads > INT32_MAX) return Invalid("rows times heads must be below 2^31");
  REPRISE_RETURN_IF_ERROR(CheckHeadPrologue(args, head_size));
  REPRISE_RETURN_IF_ERROR(CheckOutput(
      "out", out, {&args.qkv, &args.positions, &args.page_table, &args.keys, &args.values}));

  // Kernels step past a position in 32 bits.
  constexpr int64_t kMaxPositions = int64_t{1} << 30;
  const TensorView& rope = ViewOf(args.rope);
  backend::AttentionParams params = {};
  params.dtype = dtype;
  params.sequences = static_cast<int32_t>(sequences);
  params.rows.rows = static_cast<int32_t>(rows);
  params.heads = static_cast<int32_t>(heads);
  params.kv_heads = static_cast<int32_t>(kv_heads);
  params.head_size = static_cast<int32_t>(head_size);
  params.qkv = RowsOf(args.qkv);
  params.out = RowsOf(out);
  params.positions = DataOf<int32_t>(args.positions);
  params.page_table = DataOf<int32_t>(args.page_table);
  params.table_width = static_cast<int32_t>(args.page_table.dim(1));
  params.keys = args.keys.data();
  params.values = args.values.data();
  params.page_stride = args.keys.stride(0);
  params.page_count = static_cast<int32_t>(args.keys.dim(0));
  params.page_size = static_cast<int32_t>(page_size);
  params.position_limit =
      static_cast<int32_t>(std::min({params.table_width * page_size,
                                     rope.present() ? rope.dim(0) : kMaxPositions, kMaxPositions}));
  params.window = kMaxPositions;
  params.rope = DataOf<float>(rope);
  params.rotary_size = static_cast<int32_t>(rope.dim(1));
  params.query_norm = ViewOf(args.query_norm).data();
  params.key_norm = ViewOf(args.key_norm).data();
  params.norm_epsilon = args.norm_epsilon;
  params.scale = args.scale != 0 ? args.scale : 1 / std::sqrt(static_cast<float>(head_size));
  params.history_is_settled = args.history_is_settled;
  return params;
}

}  // namespace

absl::Status PagedAttention(StreamView stream, const TensorView& out, const AttentionArgs& args,
                            SourceLocation where) {
  const auto run = [&](const Launcher& launcher) -> absl::Status {
    REPRISE_ASSIGN_OR_RETURN(const backend::AttentionParams params, CheckAttention(out, args));
    if (params.rows.rows == 0) return absl::OkStatus();
    if (const auto* fused = launcher.Find(&backend::KernelTable::attention, params)) {
      return launcher.Launch(*fused, params);
    }
    REPRISE_RETURN_IF_ERROR(launcher.Launch(&backend::KernelTable::store_kv, params));
    return launcher.Launch(&backend::KernelTable::attend, params);
  };
  return RunOperator(
      stream, "PagedAttention",
      std::tie(out, args.qkv, args.positions, args.page_table, args.keys, args.values,
               ViewOf(args.query_norm), ViewOf(args.key_norm), ViewOf(args.rope)),
      std::tie(args.norm_epsilon, args.scale, args.history_is_settled), where, run);
}

}  // namespace reprise::ops
