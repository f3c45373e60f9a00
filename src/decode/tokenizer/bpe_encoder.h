// Applies a BpeModel's merges to words.
#ifndef REPRISE_DECODE_TOKENIZER_BPE_ENCODER_H_
#define REPRISE_DECODE_TOKENIZER_BPE_ENCODER_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/string_view.h"
#include "decode/tokenizer/bpe_model.h"
#include "reprise/status.h"

namespace reprise::decode {

// Serves one text, so that its cache of words needs no lock. A word of n characters takes
// O(n log n) time.
class BpeEncoder {
 public:
  // Both must outlive the encoder. Meanwhile `ids` may only grow.
  BpeEncoder(const BpeModel& model, std::vector<int32_t>* ids, size_t max_ids)
      : model_(model), ids_(*ids), max_ids_(max_ids) {}

  // Appends the ids of `word`, which is valid UTF-8 and shorter than 2 GiB. It may give up with
  // absl::CancelledError once it knows that `ids` would pass `max_ids`.
  absl::Status Append(absl::string_view word);

 private:
  // A link in a list of tokens. One that has been merged away has kNoToken for an id.
  struct Symbol {
    int32_t id;
    int32_t previous;
    int32_t next;
    BpeModel::Merge with_next;  // kNoToken for an id if the two do not merge.
  };
  struct IdRange {
    size_t start;
    size_t count;
  };

  absl::Status AppendCached(absl::string_view word);
  absl::Status SplitIntoCharacters(absl::string_view word);
  void AddSymbol(int32_t id);
  void QueueMerge(int32_t position);
  void ApplyMerges();
  void DrainQueue();

  const BpeModel& model_;
  std::vector<int32_t>& ids_;
  const size_t max_ids_;
  absl::flat_hash_map<std::string, IdRange> seen_;  // Where in ids_ a word first went.
  std::vector<Symbol> symbols_;
  std::vector<uint64_t> queue_;  // A min-heap of rank, then position.
  // A long word's heap would miss the processor's cache. So its merges wait in bands of ranks, and
  // only those of the first `open_bands_` are in the heap.
  std::vector<std::vector<uint64_t>> bands_;
  size_t open_bands_ = 0;
};

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_TOKENIZER_BPE_ENCODER_H_
