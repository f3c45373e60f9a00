#include "decode/tokenizer/pre_tokenizer.h"

#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "decode/tokenizer/byte_alphabet.h"
#include "decode/tokenizer/component.h"
#include "decode/tokenizer/pattern.h"

namespace reprise::decode {
namespace {

// Each step is a level of recursion.
constexpr size_t kMaxPreTokenizerSteps = 64;

// What ByteLevel splits by; tokenizer.json does not spell it out.
constexpr char kGpt2Regex[] =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

// What becomes of a match.
enum class SplitBehavior { kIsolated, kRemoved, kContiguous, kMergedWithPrevious, kMergedWithNext };

absl::StatusOr<SplitBehavior> ParseSplitBehavior(const Json& component) {
  REPRISE_ASSIGN_OR_RETURN(const std::string name,
                           RequiredField<std::string>(component, "behavior"));
  if (name == "Isolated") return SplitBehavior::kIsolated;
  if (name == "Removed") return SplitBehavior::kRemoved;
  if (name == "Contiguous") return SplitBehavior::kContiguous;
  if (name == "MergedWithPrevious") return SplitBehavior::kMergedWithPrevious;
  if (name == "MergedWithNext") return SplitBehavior::kMergedWithNext;
  return NotSupported("behavior " + Quoted(name));
}

bool JoinsPrevious(SplitBehavior behavior, bool previous_is_match, bool is_match) {
  return (behavior == SplitBehavior::kContiguous && is_match == previous_is_match) ||
         (behavior == SplitBehavior::kMergedWithPrevious && is_match && !previous_is_match) ||
         (behavior == SplitBehavior::kMergedWithNext && !is_match && previous_is_match);
}

PreTokenizer::Step SplitStep(const Pattern& pattern, SplitBehavior behavior, bool invert = false) {
  return [=](PreTokenizer::Piece piece, PreTokenizer::Emit emit) {
    absl::string_view held = piece.text.substr(0, 0);
    const auto emit_held = [&] {
      return emit({held, piece.starts_input && held.data() == piece.text.data()});
    };
    bool previous_is_match = false;
    const auto on_part = [&](absl::string_view part, bool found) {
      const bool is_match = found != invert;
      if (JoinsPrevious(behavior, std::exchange(previous_is_match, is_match), is_match)) {
        held = {held.data(), held.size() + part.size()};
        return absl::OkStatus();
      }
      REPRISE_RETURN_IF_ERROR(emit_held());
      held = is_match && behavior == SplitBehavior::kRemoved ? absl::string_view() : part;
      return absl::OkStatus();
    };
    REPRISE_RETURN_IF_ERROR(pattern.Partition(piece.text, on_part));
    return emit_held();
  };
}

}  // namespace

absl::StatusOr<PreTokenizer> PreTokenizer::Parse(const Json& tokenizer) {
  PreTokenizer parsed;
  REPRISE_RETURN_IF_ERROR(ForEachComponent(
      tokenizer, "pre_tokenizer", "pretokenizers",
      [&](const std::string& type, const Json& component) { return parsed.Add(type, component); }));
  return parsed;
}

absl::Status PreTokenizer::RunFrom(size_t step, Piece piece, Emit emit) const {
  if (piece.text.empty()) return absl::OkStatus();
  if (step == steps_.size()) return emit(piece);
  return steps_[step](piece, [&](Piece part) { return RunFrom(step + 1, part, emit); });
}

absl::Status PreTokenizer::Add(const std::string& type, const Json& component) {
  if (steps_.size() > kMaxPreTokenizerSteps) return NotSupported("so long a sequence");
  if (type == "ByteLevel") return AddByteLevel(component);
  if (type == "Digits") return AddDigits(component);
  if (type == "Metaspace") return AddMetaspace(component);
  if (type == "Split") return AddSplit(component);
  return NotSupported("this type");
}

absl::Status PreTokenizer::AddByteLevel(const Json& component) {
  REPRISE_ASSIGN_OR_RETURN(const bool prefix, RequiredField<bool>(component, "add_prefix_space"));
  REPRISE_ASSIGN_OR_RETURN(const bool use_regex, FieldOr(component, "use_regex", true));
  if (prefix) {
    steps_.emplace_back([](Piece piece, Emit emit) {
      if (piece.text.front() == ' ') return emit(piece);
      return emit({absl::StrCat(" ", piece.text), piece.starts_input});
    });
  }
  if (use_regex) {
    REPRISE_ASSIGN_OR_RETURN(const Pattern pattern, Pattern::Regex(kGpt2Regex));
    steps_.push_back(SplitStep(pattern, SplitBehavior::kIsolated));
  }
  steps_.emplace_back([](Piece piece, Emit emit) {
    std::string spelled;
    AppendInByteAlphabet(piece.text, &spelled);
    return emit({spelled, piece.starts_input});
  });
  return absl::OkStatus();
}

absl::Status PreTokenizer::AddDigits(const Json& component) {
  REPRISE_ASSIGN_OR_RETURN(const bool each, RequiredField<bool>(component, "individual_digits"));
  REPRISE_ASSIGN_OR_RETURN(const Pattern digit, Pattern::Regex(R"(\p{N})"));
  steps_.push_back(SplitStep(digit, each ? SplitBehavior::kIsolated : SplitBehavior::kContiguous));
  return absl::OkStatus();
}

absl::Status PreTokenizer::AddMetaspace(const Json& component) {
  REPRISE_ASSIGN_OR_RETURN(const Metaspace settings, Metaspace::Parse(component));
  steps_.emplace_back([settings](Piece piece, Emit emit) {
    std::string text = absl::StrReplaceAll(piece.text, {{" ", settings.marker}});
    const bool prepend = settings.prepend == Metaspace::Prepend::kAlways ||
                         (settings.prepend == Metaspace::Prepend::kFirst && piece.starts_input);
    if (prepend && !absl::StartsWith(text, settings.marker)) text.insert(0, settings.marker);
    return emit({text, piece.starts_input});
  });
  if (settings.split) {
    REPRISE_ASSIGN_OR_RETURN(const Pattern marker, Pattern::Literal(settings.marker));
    steps_.push_back(SplitStep(marker, SplitBehavior::kMergedWithNext));
  }
  return absl::OkStatus();
}

absl::Status PreTokenizer::AddSplit(const Json& component) {
  REPRISE_ASSIGN_OR_RETURN(const Pattern pattern, Pattern::Parse(component));
  REPRISE_ASSIGN_OR_RETURN(const SplitBehavior behavior, ParseSplitBehavior(component));
  REPRISE_ASSIGN_OR_RETURN(const bool invert, FieldOr(component, "invert", false));
  steps_.push_back(SplitStep(pattern, behavior, invert));
  return absl::OkStatus();
}

}  // namespace reprise::decode
