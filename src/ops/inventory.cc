#include "reprise/ops/inventory.h"

#include <cstdint>

#include "ops/launcher.h"

namespace reprise::ops {
namespace {

// Offers typical calls to a device's kernels. Null pointers stand for well-aligned memory.
class Inventory {
 public:
  Inventory(const backend::Kernels& kernels, const DeviceProperties& properties)
      : kernels_(kernels), properties_(properties) {}

  std::vector<OperatorKernel> List() const {
    const backend::StridedMatrix matrix = {nullptr, kDType, kWidth, 1};
    const backend::LogitRows logits = {DType::kF32, 1, kVocabulary, nullptr, kVocabulary};
    return {
        {"Embed", KindOf(&Table::embed,
                         {kDType, 1, kWidth, nullptr, nullptr, kVocabulary, {}, {}, 0, kRows})},
        {"Norm", KindOf(&Table::norm, NormOf(1))},
        {"Linear (decode)", LinearKind(1)},
        {"Linear (prefill)", LinearKind(kPrefillRows)},
        {"PagedAttention (decode)", AttentionKind(1)},
        {"PagedAttention (prefill)", AttentionKind(kPrefillRows)},
        {"Sample", KindOf(&Table::sample, {logits, {}, {}, {}, {}, 1, {}})},
        {"LogProbability", KindOf(&Table::log_probability, {logits, {}, {}})},
        {"Convert", KindOf(&Table::convert, {kWidth, kWidth, matrix, matrix})},
        {"FillNormal", KindOf(&Table::fill_normal, {kDType, kWidth, nullptr, 0, 0, 1})},
        {"Checksum", KindOf(&Table::checksum, {nullptr, kWidth, nullptr})},
    };
  }

 private:
  using Table = backend::KernelTable;

  static constexpr DType kDType = DType::kBf16;
  static constexpr int32_t kWidth = 4096;
  static constexpr int32_t kVocabulary = 128256;
  static constexpr int32_t kPrefillRows = 128;
  static constexpr backend::Rows kRows = {nullptr, kWidth};

  static backend::NormParams NormOf(int32_t rows) {
    return {kDType, rows, kWidth, kRows, kRows, {NormKind::kRms}};
  }

  template <class Params, class Group>
  KernelKind KindOf(Launcher::Slot<Params, Group> slot, const Params& params) const {
    const backend::Kernel<Params>* kernel = FindKernel(kernels_, slot, params, properties_);
    if (kernel == nullptr) return KernelKind::kAbsent;
    return kernel == &(kernels_.tuned.*slot) ? KernelKind::kTuned : KernelKind::kPortable;
  }

  KernelKind LinearKind(int32_t rows) const {
    const backend::NormParams norm = NormOf(rows);
    const backend::MatmulParams matmul = {kDType, kDType, rows, kWidth, kWidth, kRows, {}, kRows};
    const KernelKind fused = KindOf(&Table::linear, {matmul, norm.norm, {}});
    if (fused != KernelKind::kAbsent) return fused;
    const backend::EpilogueParams epilogue = {kDType, kDType, rows, kWidth, {}, kRows, {}};
    const bool composes = KindOf(&Table::norm, norm) != KernelKind::kAbsent &&
                          KindOf(&Table::epilogue, epilogue) != KernelKind::kAbsent;
    return composes ? KindOf(&Table::matmul, matmul) : KernelKind::kAbsent;
  }

  KernelKind AttentionKind(int32_t rows) const {
    backend::AttentionParams params = {};
    params.dtype = kDType;
    params.sequences = 1;
    params.rows.rows = rows;
    params.heads = 32;
    params.kv_heads = 8;
    params.head_size = kWidth / params.heads;
    params.qkv.stride = (params.heads + 2 * params.kv_heads) * params.head_size;
    params.out = kRows;
    params.page_size = params.page_count = params.table_width = 32;
    params.page_stride = params.kv_heads * params.page_size * params.head_size;
    params.position_limit = params.table_width * params.page_size;
    params.scale = 1;
    const KernelKind fused = KindOf(&Table::attention, params);
    if (fused != KernelKind::kAbsent) return fused;
    const bool composes = KindOf(&Table::store_kv, params) != KernelKind::kAbsent;
    return composes ? KindOf(&Table::attend, params) : KernelKind::kAbsent;
  }

  const backend::Kernels& kernels_;
  const DeviceProperties& properties_;
};

}  // namespace

const char* KernelKindName(KernelKind kind) {
  if (kind == KernelKind::kAbsent) return "absent";
  return kind == KernelKind::kTuned ? "tuned" : "portable";
}

absl::StatusOr<std::vector<OperatorKernel>> ListOperatorKernels(Device device) {
  REPRISE_ASSIGN_OR_RETURN(const backend::Kernels* kernels, KernelsFor(device));
  return Inventory(*kernels, device.properties()).List();
}

}  // namespace reprise::ops
