#include "decode/models/share.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "decode/models/sizes.h"
#include "reprise/backend/rounding.h"
#include "reprise/backend/weight_formats.h"

namespace reprise::decode {
namespace {

constexpr int64_t kMostRanksListed = 256;

// Each rank has whole groups of heads, or a part of one.
bool HeadsDivide(int64_t heads, int64_t key_heads, int64_t ranks) {
  return heads % ranks == 0 && (key_heads % ranks == 0 || ranks % key_heads == 0);
}

// Rows of logits stay aligned for 16-byte stores, unless that would leave the last rank none.
int64_t VocabularyStep(int64_t vocabulary, int64_t ranks) {
  const int64_t least = DivideUp(vocabulary, ranks);
  const int64_t aligned = (least + 7) / 8 * 8;
  return ranks > 1 && aligned * (ranks - 1) < vocabulary ? aligned : least;
}

// What keeps the model from being split this way, or nothing.
std::string Obstacle(const ModelConfig& config, int64_t ranks) {
  const LayerCounts counts = CountLayers(config);
  const DeltaNetConfig& delta = config.delta_net;
  if (!HeadsDivide(config.heads, config.kv_heads, ranks)) {
    return absl::StrCat(config.heads, " attention heads with ", config.kv_heads, " KV heads");
  }
  if (counts.delta_net > 0 && !HeadsDivide(delta.value_heads, delta.key_heads, ranks)) {
    return absl::StrCat(delta.value_heads, " recurrent heads with ", delta.key_heads, " key heads");
  }
  const ExpertConfig& experts = config.experts;
  for (const int64_t columns :
       {counts.mlp > 0 ? config.intermediate : 0, counts.experts > 0 ? experts.intermediate : 0,
        counts.experts > 0 ? experts.shared_intermediate : 0}) {
    if (columns > 0 && columns < ranks) return absl::StrCat(columns, " feed-forward columns");
  }
  if (VocabularyStep(config.vocabulary, ranks) * (ranks - 1) >= config.vocabulary) {
    return absl::StrCat(config.vocabulary, " tokens");
  }
  return "";
}

Portion HeadsOf(int64_t heads, int64_t rank, int64_t ranks) {
  const int64_t count = std::max<int64_t>(heads / ranks, 1);
  return {rank * heads / ranks, count, heads, count};
}

// Shares need not be equal. They are cut at multiples of the largest unit that suits kernels and
// quantisation groups, and that leaves the largest share within a sixteenth of the mean.
Portion ColumnsOf(int64_t columns, int64_t rank, int64_t ranks) {
  int64_t unit = 128;
  for (; unit > 1; unit /= 2) {
    const int64_t units = columns / unit;
    const int64_t largest = DivideUp(units, ranks);
    // Encoded weights need whole steps of columns, which is worth any imbalance.
    if (columns % unit == 0 && units >= ranks &&
        (unit <= backend::kEncodedColumnStep || 16 * largest * ranks <= 17 * units)) {
      break;
    }
  }
  const auto start = [&](int64_t of) { return of * (columns / unit) / ranks * unit; };
  return {start(rank), start(rank + 1) - start(rank), columns, unit};
}

}  // namespace

absl::StatusOr<ModelShare> ShareModel(const ModelConfig& whole, int rank, int ranks) {
  if (const std::string obstacle = Obstacle(whole, ranks); !obstacle.empty()) {
    std::vector<int64_t> working;
    for (int64_t count = 1; count <= std::min(whole.heads, kMostRanksListed); ++count) {
      if (Obstacle(whole, count).empty()) working.push_back(count);
    }
    return Error(Code::kInvalidArgument, "the model's ", obstacle, " cannot be split among ", ranks,
                 " ranks; the numbers of ranks that work are ", absl::StrJoin(working, ", "));
  }
  ModelShare share;
  share.whole = share.config = whole;
  ModelConfig& own = share.config;
  const auto take = [&](auto divide, int64_t& size) {
    // A size that no layer uses may be anything.
    const Portion portion = size > 0 ? divide(size, rank, ranks) : Portion();
    size = portion.count;
    return portion;
  };
  share.heads = take(HeadsOf, own.heads);
  share.kv_heads = take(HeadsOf, own.kv_heads);
  share.key_heads = take(HeadsOf, own.delta_net.key_heads);
  share.value_heads = take(HeadsOf, own.delta_net.value_heads);
  share.mlp_columns = take(ColumnsOf, own.intermediate);
  share.expert_columns = take(ColumnsOf, own.experts.intermediate);
  share.shared_expert_columns = take(ColumnsOf, own.experts.shared_intermediate);
  share.vocabulary_step = VocabularyStep(whole.vocabulary, ranks);
  const int64_t first = rank * share.vocabulary_step;
  share.vocabulary = {first, std::min(share.vocabulary_step, whole.vocabulary - first),
                      whole.vocabulary};
  return share;
}

}  // namespace reprise::decode
