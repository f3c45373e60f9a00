#include "reprise/ops/inventory.h"

#include <cstdint>
#include <initializer_list>
#include <utility>

#include "ops/launcher.h"
#include "ops/matmul.h"

namespace reprise::ops {
namespace {

// Offers typical calls to a device's kernels, in the order in which each operator does. Null
// pointers stand for well-aligned memory.
class Inventory {
 public:
  explicit Inventory(const LoadedKernels& loaded) : loaded_(loaded) {}

  std::vector<OperatorKernel> List() && {
    AddTensorOperators();
    AddSelection();
    AddProducts();
    AddInt8();
    AddAttention();
    AddExperts();
    AddRecurrent();
    return std::move(list_);
  }

 private:
  using Table = backend::KernelTable;

  static constexpr DType kDType = DType::kBf16;
  static constexpr int32_t kPrefillRows = 128;
  static constexpr int32_t kWidth = 4096;
  static constexpr int32_t kVocabulary = 128256;
  static constexpr int32_t kHeads = 32;
  static constexpr int32_t kKvHeads = 8;
  static constexpr int32_t kHeadSize = 128;
  static constexpr int32_t kExperts = 128;
  static constexpr int32_t kChosen = 8;
  static constexpr int32_t kExpertInner = 768;
  static constexpr backend::Rows kRows = {nullptr, kWidth};
  static constexpr backend::HeadRows kHeadRows = {nullptr, kWidth, kHeadSize};
  static constexpr backend::RoutingSpec kRouting = {kExperts, kChosen, 1, 1, {}, true, 1, nullptr};

  KernelKind KindOf(const void* kernel) const {
    if (kernel == nullptr) return KernelKind::kAbsent;
    const Table* const tuned = &loaded_.kernels.tuned;
    return kernel >= tuned && kernel < tuned + 1 ? KernelKind::kTuned : KernelKind::kPortable;
  }

  template <class Params, class Group>
  KernelKind KindOf(KernelSlot<Params, Group> slot, const Params& params) const {
    return KindOf(loaded_.Find(slot, params));
  }

  static KernelKind FirstOf(KernelKind first, KernelKind second) {
    return first != KernelKind::kAbsent ? first : second;
  }

  static KernelKind Composed(KernelKind main, std::initializer_list<KernelKind> others) {
    for (const KernelKind other : others) {
      if (other == KernelKind::kAbsent) return other;
    }
    return main;
  }

  void Add(std::initializer_list<const char*> names, KernelKind kind) {
    for (const char* name : names) list_.push_back({name, kind});
  }

  // One row, which every operand walks in order.
  template <int kOperands>
  static backend::Strided<kOperands> OneRow() {
    backend::Strided<kOperands> shape = {1, {{kWidth, {}}}};
    for (int64_t& stride : shape.axes[0].strides) stride = 1;
    return shape;
  }

  KernelKind NormKindOf(int32_t rows) const {
    return KindOf(&Table::norm, {kDType, rows, kWidth, kRows, kRows, {NormKind::kRms}});
  }

  void AddTensorOperators() {
    const backend::Elements x = {nullptr, kDType};
    const backend::MapParams map = {OneRow<3>(), x, x, x};
    Add({"Convert", "Activate", "ActivateGated", "Add", "Subtract", "Multiply", "Divide", "Minimum",
         "Maximum"},
        KindOf(&Table::map, map));
    Add({"Concat"}, KindOf(&Table::concat, {&map, 1}));
    Add({"Gather", "IndexSelect"}, KindOf(&Table::gather, {OneRow<3>(), x, x, nullptr, 1, kWidth}));
    Add({"Sum", "Mean", "Max", "ArgMax"}, KindOf(&Table::reduce, {{1, {}}, OneRow<2>(), x, x, {}}));
    Add({"Softmax"}, KindOf(&Table::softmax, {{1, {}}, kWidth, x, x, {}, 0, 1, kWidth}));
    Add({"Norm", "AddNorm"}, NormKindOf(1));
    Add({"GroupNorm"},
        KindOf(&Table::group_norm, {kDType, 1, 32, 2, 64, kRows, kRows, {NormKind::kLayer}}));
    Add({"Embed"},
        KindOf(&Table::embed, {kDType, 1, kWidth, {}, {}, kVocabulary, {}, {}, 0, kRows}));
    Add({"FillNormal"}, KindOf(&Table::fill_normal, {kDType, kWidth, nullptr, 0, 0, 1}));
    Add({"Checksum"}, KindOf(&Table::checksum, {nullptr, kWidth, nullptr}));
  }

  void AddSelection() {
    const backend::LogitRows logits = {DType::kF32, 1, kVocabulary, nullptr, kVocabulary};
    const backend::CountTable counts = {nullptr, 1, kVocabulary, nullptr, kVocabulary};
    Add({"Sample"}, KindOf(&Table::sample, {logits, {}, {}, {}, {}, 1, {}}));
    Add({"LogProbability"}, KindOf(&Table::log_probability, {logits, {}, {}}));
    Add({"ApplyPenalties"}, KindOf(&Table::penalise, {logits, {}, counts}));
    Add({"CountTokens"}, KindOf(&Table::count_tokens, {1, kPrefillRows, kRows, {}, counts}));
    Add({"TopK"}, KindOf(&Table::top_k, {kDType, 1, kWidth, 50, {}, kRows, kRows, kRows}));
    Add({"Argsort"}, KindOf(&Table::top_k, {kDType, 1, kWidth, kWidth, {}, kRows, {}, kRows}));
  }

  static backend::EncodedWeight EncodedAs(WeightFormat format) {
    return {format, false, 7, kWidth / 8 * backend::CodeBits(format),
            format == WeightFormat::kPacked ? 12 : kWidth >> 7};
  }

  KernelKind DecodeKind(WeightFormat format) const {
    return KindOf(&Table::decode_weight, {kDType, kWidth, kWidth, EncodedAs(format), nullptr});
  }

  // A layer's largest product: the gated one, after a norm.
  KernelKind LinearKind(int32_t rows, WeightFormat format = WeightFormat::kPlain) const {
    constexpr int64_t kInner = 14336;
    const backend::Rows y = {nullptr, kInner};
    const backend::EpilogueSpec gate = {Activation::kSilu, true, nullptr, {}};
    backend::MatmulParams matmul = {kDType, kDType, rows, kWidth, 2 * kInner, kRows, {}, y};
    KernelKind unfused;
    if (format == WeightFormat::kPlain) {
      unfused = Composed(KindOf(&Table::matmul, matmul),
                         {KindOf(&Table::epilogue, {kDType, kDType, rows, kInner, {}, y, gate})});
    } else {
      matmul.encoded = EncodedAs(format);
      unfused = Composed(DecodeKind(format), {LinearKind(rows)});
    }
    const auto fused = [&](NormKind norm) {
      return KindOf(FindFusedLinear(loaded_, {matmul, {norm}, gate}));
    };
    return FirstOf(fused(NormKind::kRms),
                   Composed(FirstOf(fused(NormKind::kNone), unfused), {NormKindOf(rows)}));
  }

  void AddProducts() {
    Add({"Linear (decode)"}, LinearKind(1));
    Add({"Linear (prefill)"}, LinearKind(kPrefillRows));
    Add({"Linear (packed decode)"}, LinearKind(1, WeightFormat::kPacked));
    Add({"Linear (int8 decode)"}, LinearKind(1, WeightFormat::kInt8));
    Add({"Linear (int4 decode)"}, LinearKind(1, WeightFormat::kInt4));
    const KernelKind encode = KindOf(
        &Table::encode_weight, {kDType, kWidth, kWidth, {}, EncodedAs(WeightFormat::kPacked), {}});
    Add({"DecodeWeight"}, Composed(DecodeKind(WeightFormat::kPacked), {encode}));
    const backend::MatrixBatch matrix = {nullptr, kWidth, 1, 0};
    const KernelKind gemm = KindOf(
        &Table::gemm, {kDType, kDType, 1, kPrefillRows, kWidth, kWidth, matrix, matrix, matrix});
    Add({"Matmul"}, gemm);
    const backend::ConvAxis down = {64, 64, 3, 1, 1, 1};
    const backend::ConvAxis across = {64, 1, 3, 1, 1, 1};
    const KernelKind unfold = KindOf(
        &Table::unfold,
        {kDType, 1, 64, 64, nullptr, 0, kWidth, down, across, 64, 0, kWidth, kRows, {}, matrix});
    Add({"Conv2d"}, Composed(gemm, {unfold}));
  }

  KernelKind Int8LinearKind(int32_t rows, KernelKind dequantise) const {
    backend::MatmulParams matmul = {DType::kI8, kDType, rows, kWidth, kWidth, kRows, {}, kRows};
    const KernelKind fused = KindOf(&Table::int8_linear, {matmul});
    matmul.y_dtype = DType::kI32;
    return FirstOf(fused, Composed(KindOf(&Table::int8_matmul, matmul), {dequantise}));
  }

  void AddInt8() {
    const KernelKind dequantise =
        KindOf(&Table::dequantise, {DType::kI8, kDType, 1, kWidth, kRows, kRows});
    Add({"Quantise"}, KindOf(&Table::quantise, {kDType, 1, kWidth, kRows, kRows, nullptr}));
    Add({"Dequantise"}, dequantise);
    Add({"Int8Linear (decode)"}, Int8LinearKind(1, dequantise));
    Add({"Int8Linear (prefill)"}, Int8LinearKind(kPrefillRows, dequantise));
  }

  static backend::AttentionParams AttentionOf(int32_t rows) {
    backend::AttentionParams params = {};
    params.dtype = kDType;
    params.sequences = 1;
    params.rows.rows = rows;
    params.heads = kHeads;
    params.kv_heads = kKvHeads;
    params.head_size = kHeadSize;
    params.qkv.stride = int64_t{kHeads + 2 * kKvHeads} * kHeadSize;
    params.out = kRows;
    params.page_size = params.page_count = params.table_width = 32;
    params.page_stride = int64_t{kKvHeads} * params.page_size * kHeadSize;
    params.position_limit = params.window = params.table_width * params.page_size;
    params.scale = 1;
    return params;
  }

  KernelKind AttentionKind(int32_t rows) const {
    const backend::AttentionParams params = AttentionOf(rows);
    return FirstOf(KindOf(&Table::attention, params),
                   Composed(KindOf(&Table::attend, params), {KindOf(&Table::store_kv, params)}));
  }

  void AddAttention() {
    Add({"PagedAttention (decode)"}, AttentionKind(1));
    Add({"PagedAttention (prefill)"}, AttentionKind(kPrefillRows));
    const backend::SequenceRows rows = {kPrefillRows, nullptr};
    Add({"FlashAttention"}, KindOf(&Table::flash_attention,
                                   {kDType, 1, rows, rows, kHeads, kKvHeads, kHeadSize, kHeadRows,
                                    kHeadRows, kHeadRows, kHeadRows, true, kPrefillRows, 1}));
    Add({"Rope"}, KindOf(&Table::rope, {kDType, 1, kHeads, kHeadSize, kHeadSize, kHeadRows,
                                        kHeadRows, nullptr, nullptr, kPrefillRows, false}));
    Add({"WriteCache"}, KindOf(&Table::write_cache, {AttentionOf(1), kHeadRows, kHeadRows}));
    const backend::PageList pages = {nullptr, kWidth, 2, nullptr, 1};
    Add({"CopyPages", "SwapPagesOut", "SwapPagesIn"},
        KindOf(&Table::copy_pages, {1, kWidth, pages, pages}));
  }

  struct ExpertKinds {
    KernelKind route, index, expand, grouped, reduce, mixture;
  };

  ExpertKinds ExpertKindsOf(int32_t tokens) const {
    const int32_t rows = tokens * kChosen;
    const backend::Rows choices = {nullptr, kChosen};
    const backend::GroupedMatmulParams grouped = {
        kDType, rows,    kWidth,  int64_t{2} * kExpertInner, kExperts,
        kRows,  nullptr, nullptr, {nullptr, kExpertInner},   Activation::kSilu,
        true};
    backend::MixtureParams mixture = {};
    mixture.dtype = kDType;
    mixture.tokens = tokens;
    mixture.width = kWidth;
    mixture.x = mixture.y = kRows;
    mixture.routing = kRouting;
    mixture.activation = Activation::kSilu;
    mixture.routed.inner = kExpertInner;

    ExpertKinds kinds = {};
    kinds.route = KindOf(&Table::route,
                         {DType::kF32, tokens, {nullptr, kExperts}, kRouting, choices, choices});
    kinds.index = KindOf(&Table::index_tokens, {tokens, kChosen, kExperts, choices, {}, {}, {}});
    kinds.expand = KindOf(&Table::expand_tokens,
                          {kDType, tokens, kWidth, kChosen, rows, kRows, choices, kRows});
    kinds.grouped = FirstOf(KindOf(&Table::sparse_grouped_matmul, grouped),
                            KindOf(&Table::grouped_matmul, grouped));
    kinds.reduce =
        KindOf(&Table::reduce_experts,
               {kDType, tokens, kWidth, kChosen, rows, kRows, choices, choices, {}, {}, {}, kRows});
    const KernelKind apart =
        Composed(kinds.grouped, {kinds.route, kinds.index, kinds.expand, kinds.reduce});
    kinds.mixture =
        Composed(FirstOf(KindOf(&Table::mixture, mixture), apart), {LinearKind(tokens)});
    return kinds;
  }

  void AddExperts() {
    const ExpertKinds decode = ExpertKindsOf(1);
    const ExpertKinds prefill = ExpertKindsOf(kPrefillRows);
    Add({"RouteTokens"}, decode.route);
    Add({"IndexTokens"}, decode.index);
    Add({"ExpandTokens"}, decode.expand);
    Add({"ReduceExperts"}, decode.reduce);
    Add({"GroupedLinear (decode)"}, decode.grouped);
    Add({"GroupedLinear (prefill)"}, prefill.grouped);
    Add({"MixtureOfExperts (decode)"}, decode.mixture);
    Add({"MixtureOfExperts (prefill)"}, prefill.mixture);
  }

  void AddRecurrent() {
    constexpr int32_t kChannels = 2 * kWidth;
    backend::DeltaParams delta = {};
    delta.dtype = delta.ab_dtype = kDType;
    delta.batch.sequences = delta.batch.slot_count = 1;
    delta.key_heads = kHeads / 2;
    delta.value_heads = kHeads;
    delta.key_size = delta.value_size = kHeadSize;
    delta.qkv.stride = kChannels;
    delta.out = kRows;
    delta.slot_stride = int64_t{kWidth} * kHeadSize;
    delta.normalize_qk = true;
    delta.scale = 1;
    const auto kind_for = [&](int32_t rows) {
      delta.batch.rows.rows = rows;
      return FirstOf(KindOf(&Table::delta_step, delta), KindOf(&Table::delta_rule, delta));
    };
    const KernelKind decode = kind_for(1);
    const KernelKind prefill = kind_for(kPrefillRows);
    const backend::ConvSpec taps = {{}, {}, kChannels, 4, Activation::kSilu, {}, 0};
    const KernelKind conv =
        KindOf(&Table::causal_conv, {kDType, delta.batch, taps, delta.qkv, delta.qkv});
    Add({"CausalConv1d"}, conv);
    Add({"GatedDeltaNet (decode)"}, decode);
    Add({"GatedDeltaNet (prefill)"}, Composed(prefill, {conv}));
  }

  const LoadedKernels& loaded_;
  std::vector<OperatorKernel> list_;
};

}  // namespace

const char* KernelKindName(KernelKind kind) {
  if (kind == KernelKind::kAbsent) return "absent";
  return kind == KernelKind::kTuned ? "tuned" : "portable";
}

absl::StatusOr<std::vector<OperatorKernel>> ListOperatorKernels(Device device) {
  REPRISE_ASSIGN_OR_RETURN(const LoadedKernels* loaded, KernelsFor(device));
  return Inventory(*loaded).List();
}

}  // namespace reprise::ops
