#include "decode/tokenizer/bpe_encoder.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <utility>

#include "decode/tokenizer/utf8.h"

namespace reprise::decode {
namespace {

constexpr int32_t kNoSymbol = -1;
constexpr size_t kMaxCachedWords = size_t{1} << 16;
constexpr size_t kMaxCachedWordBytes = 128;
constexpr size_t kLongWordSymbols = 4096;
constexpr size_t kRanksInBand = 64;

}  // namespace

absl::Status BpeEncoder::Append(absl::string_view word) {
  if (word.size() > std::numeric_limits<int32_t>::max()) {
    return Error(Code::kInvalidArgument, "the text holds a word of over 2 GiB; pass it in parts");
  }
  while (!word.empty()) {
    const size_t length = model_.markers_start_words_ ? NextMarkerRun(word) : word.size();
    // A long word takes some 40 times its size to merge, so it is judged first.
    const size_t fewest_ids =
        length > kMaxCachedWordBytes ? length / model_.vocabulary().longest_token_bytes() : 0;
    if (ids_.size() + fewest_ids > max_ids_) return absl::CancelledError();
    REPRISE_RETURN_IF_ERROR(AppendCached(word.substr(0, length)));
    word.remove_prefix(length);
  }
  return absl::OkStatus();
}

absl::Status BpeEncoder::AppendCached(absl::string_view word) {
  if (const auto found = seen_.find(word); found != seen_.end()) {
    const IdRange range = found->second;
    for (size_t i = 0; i < range.count; ++i) ids_.push_back(ids_[range.start + i]);
    return absl::OkStatus();
  }
  const size_t start = ids_.size();
  if (const int32_t whole = model_.ignore_merges_ ? model_.IdOf(word) : kNoToken;
      whole != kNoToken) {
    ids_.push_back(whole);
  } else {
    REPRISE_RETURN_IF_ERROR(SplitIntoCharacters(word));
    ApplyMerges();
    for (const Symbol& symbol : symbols_) {
      if (symbol.id != kNoToken) ids_.push_back(symbol.id);
    }
  }
  if (word.size() <= kMaxCachedWordBytes) {
    if (seen_.size() == kMaxCachedWords) seen_.clear();
    seen_.emplace(word, IdRange{start, ids_.size() - start});
  }
  return absl::OkStatus();
}

absl::Status BpeEncoder::SplitIntoCharacters(absl::string_view word) {
  const auto byte_id = [&](char byte) { return model_.byte_ids_[static_cast<uint8_t>(byte)]; };
  symbols_.clear();
  // As in `tokenizers`, an unknown token waits for a known character; fallback bytes overtake it.
  bool unknown_waits = false;
  while (!word.empty()) {
    const Utf8Character first = FirstCharacter(word);
    const absl::string_view character = word.substr(0, first.length);
    word.remove_prefix(first.length);
    const int32_t id = static_cast<size_t>(first.code_point) < model_.small_character_ids_.size()
                           ? model_.small_character_ids_[first.code_point]
                           : model_.IdOf(character);
    if (id != kNoToken) {
      if (unknown_waits) AddSymbol(model_.unknown_id_);
      unknown_waits = false;
      AddSymbol(id);
    } else if (std::all_of(character.begin(), character.end(),
                           [&](char byte) { return byte_id(byte) != kNoToken; })) {
      for (const char byte : character) AddSymbol(byte_id(byte));
    } else if (model_.unknown_id_ != kNoToken) {
      if (unknown_waits && !model_.fuse_unknown_) AddSymbol(model_.unknown_id_);
      unknown_waits = true;
    } else if (model_.missing_unknown_.has_value()) {
      return Error(Code::kBadFile, "tokenizer.json has no token for ", Quoted(character),
                   ", and its vocabulary lacks its unk_token ", Quoted(*model_.missing_unknown_));
    }
  }
  if (unknown_waits) AddSymbol(model_.unknown_id_);
  if (!symbols_.empty()) symbols_.back().next = kNoSymbol;
  return absl::OkStatus();
}

void BpeEncoder::AddSymbol(int32_t id) {
  const auto position = static_cast<int32_t>(symbols_.size());
  symbols_.push_back({id, position - 1, position + 1, {0, kNoToken}});
}

void BpeEncoder::QueueMerge(int32_t position) {
  Symbol& symbol = symbols_[position];
  symbol.with_next.id = kNoToken;
  if (symbol.next == kNoSymbol) return;
  const auto found = model_.merges_.find(BpeModel::PairKey(symbol.id, symbols_[symbol.next].id));
  if (found == model_.merges_.end()) return;
  symbol.with_next = found->second;
  const uint64_t entry = BpeModel::PairKey(symbol.with_next.rank, position);
  if (const size_t band = symbol.with_next.rank / kRanksInBand; band >= open_bands_) {
    if (band >= bands_.size()) bands_.resize(band + 1);
    bands_[band].push_back(entry);
    return;
  }
  queue_.push_back(entry);
  std::push_heap(queue_.begin(), queue_.end(), std::greater<>());
}

void BpeEncoder::ApplyMerges() {
  open_bands_ = symbols_.size() < kLongWordSymbols ? std::numeric_limits<size_t>::max() : 0;
  for (size_t i = 0; i < symbols_.size(); ++i) QueueMerge(static_cast<int32_t>(i));
  DrainQueue();
  while (open_bands_ < bands_.size()) {
    queue_ = std::exchange(bands_[open_bands_++], {});
    std::make_heap(queue_.begin(), queue_.end(), std::greater<>());
    DrainQueue();
  }
}

void BpeEncoder::DrainQueue() {
  while (!queue_.empty()) {
    std::pop_heap(queue_.begin(), queue_.end(), std::greater<>());
    const auto rank = static_cast<int32_t>(queue_.back() >> 32);
    const auto position = static_cast<int32_t>(queue_.back() & 0xFFFFFFFF);
    queue_.pop_back();
    Symbol& left = symbols_[position];
    // An entry is stale if either symbol has merged with another since.
    if (left.with_next.id == kNoToken || left.with_next.rank != rank) continue;

    Symbol& right = symbols_[left.next];
    left.id = left.with_next.id;
    left.next = right.next;
    right.id = right.with_next.id = kNoToken;
    if (left.next != kNoSymbol) symbols_[left.next].previous = position;
    if (left.previous != kNoSymbol) QueueMerge(left.previous);
    QueueMerge(position);
  }
}

}  // namespace reprise::decode
