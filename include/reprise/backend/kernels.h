// The interface that a back end's kernel plug-in implements. The operator layer has checked every
// argument, and never launches an empty problem. Strides count elements, and sums are fp32.
// What each operator computes is stated in its header under reprise/ops/.
#ifndef REPRISE_BACKEND_KERNELS_H_
#define REPRISE_BACKEND_KERNELS_H_

#include <cstddef>
#include <cstdint>

#include "reprise/backend/result.h"
#include "reprise/device_properties.h"
#include "reprise/dtype.h"
#include "reprise/ops/types.h"

namespace reprise::backend {

// Raised whenever KernelTable, or a type that it uses, changes.
inline constexpr int kKernelsVersion = 2;

// Rows of contiguous elements, aligned to the element's size only.
struct Rows {
  void* data = nullptr;
  int64_t stride = 0;
};

struct EmbedParams {
  DType dtype;
  int64_t rows, width;
  const int32_t* tokens;
  const void* table;
  int64_t vocabulary;
  const int32_t* positions;  // Null, like position_table, when there is none.
  const void* position_table;
  int64_t position_count;
  Rows out;
};

struct NormSpec {
  ops::NormKind kind = ops::NormKind::kNone;
  float epsilon = 0;
  const void* weight = nullptr;
  const void* bias = nullptr;  // May be null; always null for kRms.
};

struct NormParams {
  DType dtype;
  int64_t rows, width;
  Rows x, y;  // May be the same rows.
  NormSpec norm;
};

// y = x * weight^T, with `weight` [outputs, inputs] contiguous and 256-byte aligned.
struct MatmulParams {
  DType dtype;    // Of x and weight, and of any norm weight, bias and residual.
  DType y_dtype;  // `dtype` or kF32.
  int64_t rows, inputs, outputs;
  Rows x;
  const void* weight;
  Rows y;
};

// y[j] = activation(s[j] + bias[j]) * (gated ? s[n + j] + bias[n + j] : 1) + residual[j], where n
// is y's width: a gated product has 2n sums s.
struct EpilogueSpec {
  ops::Activation activation = ops::Activation::kNone;
  bool gated = false;
  const void* bias = nullptr;  // May be null.
  Rows residual;               // May be null, or the same rows as y.
};

struct EpilogueParams {
  DType dtype, y_dtype;
  int64_t rows, width;  // Of y.
  const float* sums;    // Contiguous.
  Rows y;
  EpilogueSpec epilogue;
};

struct LinearParams {
  MatmulParams matmul;  // With a gate, y has outputs / 2 columns.
  NormSpec norm;
  EpilogueSpec epilogue;
};

inline constexpr int kMaxHeadSize = 256;

// Row r belongs to sequence r / rows_per_sequence.
struct AttentionParams {
  DType dtype;
  int32_t sequences, rows_per_sequence;
  int32_t heads, kv_heads, head_size;  // head_size is even and at most kMaxHeadSize.
  Rows qkv, out;
  const int32_t* positions;
  const int32_t* page_table;  // [sequences, table_width], contiguous.
  int32_t table_width;
  void* keys;  // Pages of [kv_heads, page_size, head_size], page_stride apart.
  void* values;
  int64_t page_stride;
  int32_t page_count, page_size;  // page_size is a power of two.
  int32_t position_limit;         // The lesser of the table's reach and rope's rows.
  const float* rope;              // Null, or [positions, head_size]: cosines, then sines.
  const void* query_norm;         // Null, or [head_size], like key_norm.
  const void* key_norm;
  float norm_epsilon, scale;
  bool history_is_settled;
};

struct SampleParams {
  int64_t rows;
  int32_t vocabulary;
  Rows logits;  // f32.
  const ops::SamplingSettings* settings;
  int32_t* positions;
  int32_t* tokens;
  ops::SampledToken* history;  // [rows, history_slots]; may be pinned host memory.
  int32_t history_slots;
};

struct LogProbabilityParams {
  int64_t rows;
  int32_t vocabulary;
  Rows logits;  // f32.
  const int32_t* tokens;
  float* out;
};

struct StridedMatrix {
  void* data;
  DType dtype;
  int64_t row_stride, column_stride;
};

struct ConvertParams {
  int64_t rows, columns;
  StridedMatrix src, dst;  // Both hold floating-point types.
};

struct FillNormalParams {
  DType dtype;
  int64_t count;
  void* data;
  uint64_t seed;
  float mean, deviation;
};

struct ChecksumParams {
  const void* data;  // 16-byte aligned.
  size_t bytes;      // A multiple of 16.
  uint32_t* result;  // The kernel XORs into it.
};

struct KernelContext {
  const DeviceProperties* properties;
  int device;  // Current on the calling thread.
  void* stream;
  // As many bytes as scratch_bytes asked for, 256-byte aligned, holding anything. They are the
  // kernel's in stream order.
  void* scratch;
  void* capture_state = nullptr;  // From CaptureSetUp, in a capture that Reprise began.
};

// One kernel. `launch` only enqueues, copies what it needs from `params`, and may be captured.
template <class Params>
struct Kernel {
  Result (*launch)(const Params&, const KernelContext&) = nullptr;            // Null: absent.
  bool (*accepts)(const Params&, const DeviceProperties&) = nullptr;          // Null: everything.
  size_t (*scratch_bytes)(const Params&, const DeviceProperties&) = nullptr;  // Null: none.
};

struct KernelTable {
  Kernel<EmbedParams> embed;
  Kernel<NormParams> norm;
  Kernel<SampleParams> sample;
  Kernel<LogProbabilityParams> log_probability;
  Kernel<ConvertParams> convert;
  Kernel<FillNormalParams> fill_normal;
  Kernel<ChecksumParams> checksum;

  // Where `linear` is absent or declines, the operator runs norm, matmul and epilogue.
  Kernel<LinearParams> linear;
  Kernel<MatmulParams> matmul;
  Kernel<EpilogueParams> epilogue;

  // Where `attention` is absent or declines, the operator runs store_kv and attend. store_kv
  // normalises and rotates the new keys and writes them and the values to their pages; attend
  // does the same to the queries as it reads them.
  Kernel<AttentionParams> attention;
  Kernel<AttentionParams> store_kv;
  Kernel<AttentionParams> attend;
};

// For kernels that need something made before a capture, such as a BLAS handle with scratch of its
// own. It is used on devices with Feature::kUnprovenCapture. Graphs that share a state never run
// at once.
struct CaptureSetUp {
  // Readies `*state` for a capture that is about to begin on the context's stream, and first makes
  // it if it is null. Null: no kernel needs a state.
  Result (*prepare)(const KernelContext&, void** state) = nullptr;
  // Called once no graph that was captured with `state` can run.
  void (*release)(void* state) = nullptr;
};

struct Kernels {
  KernelTable portable;
  KernelTable tuned;  // Tried first, unless REPRISE_KERNELS=portable.
  CaptureSetUp capture;
};

}  // namespace reprise::backend

// The entry point of libreprise_<backend>_kernels.so. Null if `version` is not the plug-in's.
extern "C" __attribute__((visibility("default"))) const reprise::backend::Kernels*
RepriseGetKernels(int version);

#endif  // REPRISE_BACKEND_KERNELS_H_
