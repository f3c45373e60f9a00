#include "reprise/decode/tokenizer.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/numbers.h"
#include "decode/checkpoint/file.h"
#include "decode/checkpoint/json.h"
#include "decode/tokenizer/added_tokens.h"
#include "decode/tokenizer/bpe_encoder.h"
#include "decode/tokenizer/bpe_model.h"
#include "decode/tokenizer/component.h"
#include "decode/tokenizer/normalizer.h"
#include "decode/tokenizer/post_processor.h"
#include "decode/tokenizer/pre_tokenizer.h"
#include "decode/tokenizer/token_decoder.h"
#include "decode/tokenizer/utf8.h"

namespace reprise::decode {
namespace {

absl::Status CheckValidUtf8(absl::string_view text) {
  const absl::string_view valid = text.substr(0, ValidUtf8Length(text));
  if (valid.size() == text.size()) return absl::OkStatus();
  return Error(Code::kInvalidArgument, "the text is not valid UTF-8 at byte ", valid.size(),
               " (line ", std::count(valid.begin(), valid.end(), '\n') + 1, "); save it as UTF-8");
}

absl::Status NoTokenizerError(const std::string& folder) {
  const bool convertible =
      PathExists(folder + "/tokenizer.model") || PathExists(folder + "/vocab.json");
  return Error(Code::kNotFound, folder, " has no tokenizer.json; ",
               convertible ? "write one with AutoTokenizer's save_pretrained()"
                           : "copy in that of the base model",
               ", or pass token ids instead");
}

}  // namespace

struct Tokenizer::Tables {
  explicit Tables(BpeModel bpe) : model(std::move(bpe)), vocab_size(model.vocabulary().size()) {}

  absl::Status ReadStages(const Json& json) {
    REPRISE_ASSIGN_OR_RETURN(normalizer, Normalizer::Parse(json));
    REPRISE_ASSIGN_OR_RETURN(pre_tokenizer, PreTokenizer::Parse(json));
    REPRISE_ASSIGN_OR_RETURN(post_processor, PostProcessor::Parse(json));
    REPRISE_ASSIGN_OR_RETURN(decoder, TokenDecoder::Parse(json));
    REPRISE_ASSIGN_OR_RETURN(const auto entries,
                             FieldOr<std::vector<const Json*>>(json, "added_tokens", {}));
    for (const Json* entry : entries) {
      REPRISE_RETURN_IF_ERROR(
          Annotate(ReadAddedToken(*entry, model, &vocab_size, &added), "added_tokens"));
    }
    return absl::OkStatus();
  }

  // Some repositories list added tokens in tokenizer_config.json alone.
  absl::Status ReadConfig(const Json& config) {
    REPRISE_ASSIGN_OR_RETURN(const bool split, FieldOr(config, "split_special_tokens", false));
    if (split) return NotSupported("\"split_special_tokens\"");
    REPRISE_ASSIGN_OR_RETURN(const Json* listed,
                             FieldOr<const Json*>(config, "added_tokens_decoder", nullptr));
    if (listed == nullptr) return absl::OkStatus();
    std::map<int, const Json*> by_id;
    for (const auto& member : listed->items()) {
      int id = 0;
      if (!absl::SimpleAtoi(member.key(), &id)) {
        return Error(Code::kBadFile, "added token id ", Quoted(member.key()), " is not a number");
      }
      by_id[id] = &member.value();
    }
    for (const auto& entry : by_id) {
      REPRISE_RETURN_IF_ERROR(Annotate(ReadAddedToken(*entry.second, model, &vocab_size, &added),
                                       "added_tokens_decoder"));
    }
    return absl::OkStatus();
  }

  absl::Status IndexAddedTokens() {
    for (auto& entry : added) {
      AddedToken& token = entry.second;
      if (token.normalized) {
        REPRISE_ASSIGN_OR_RETURN(token.text, normalizer.Apply(token.text));
      }
      (token.normalized ? normalized_finder : raw_finder).Add(token);
      added_by_id[token.id] = &token;
    }
    return absl::OkStatus();
  }

  absl::Status AppendIds(absl::string_view text, size_t max_ids, std::vector<int32_t>* ids) const {
    BpeEncoder encoder(model, ids, max_ids);
    const auto on_token = [&](int32_t id) { ids->push_back(id); };
    const auto on_word = [&](PreTokenizer::Piece word) { return encoder.Append(word.text); };
    return raw_finder.Split(text, on_token, [&](absl::string_view raw) {
      REPRISE_ASSIGN_OR_RETURN(const std::string normalized, normalizer.Apply(raw));
      return normalized_finder.Split(normalized, on_token, [&](absl::string_view part) {
        const bool starts_input = raw.data() == text.data() && part.data() == normalized.data();
        return pre_tokenizer.Split({part, starts_input}, on_word);
      });
    });
  }

  // Gives `id`'s token to a text's decoder, unless it is unknown or is to be skipped.
  void PushId(int32_t id, bool skip_special, TokenDecoder* to, std::string* text) const {
    if (const auto found = added_by_id.find(id); found != added_by_id.end()) {
      if (!skip_special || !found->second->special) to->Push(found->second->text, text);
    } else if (const absl::string_view token = model.vocabulary().TokenOf(id); !token.empty()) {
      to->Push(token, text);
    }
  }

  BpeModel model;
  int32_t vocab_size;
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  PostProcessor post_processor;
  TokenDecoder decoder;
  AddedTokens added;
  absl::flat_hash_map<int32_t, const AddedToken*> added_by_id;
  AddedTokenFinder raw_finder;
  AddedTokenFinder normalized_finder;
};

Tokenizer::Tokenizer(std::shared_ptr<const Tables> tables) : tables_(std::move(tables)) {}

absl::StatusOr<Tokenizer> Tokenizer::Load(const std::string& folder) {
  const std::string path = folder + "/tokenizer.json";
  if (!PathExists(path)) return NoTokenizerError(folder);
  BpeModel::Builder builder;
  REPRISE_ASSIGN_OR_RETURN(const Json json, ReadJsonFile(path, builder.Sinks()));
  absl::StatusOr<BpeModel> model = std::move(builder).Build(json);
  if (!model.ok()) return Annotate(model.status(), path);
  auto tables = std::make_shared<Tables>(*std::move(model));
  REPRISE_RETURN_IF_ERROR(Annotate(tables->ReadStages(json), path));

  const std::string config_path = folder + "/tokenizer_config.json";
  if (PathExists(config_path)) {
    REPRISE_ASSIGN_OR_RETURN(const Json config, ReadJsonFile(config_path));
    REPRISE_RETURN_IF_ERROR(Annotate(tables->ReadConfig(config), config_path));
  }
  REPRISE_RETURN_IF_ERROR(Annotate(tables->IndexAddedTokens(), path));
  return Tokenizer(std::move(tables));
}

absl::StatusOr<std::vector<int32_t>> Tokenizer::Encode(absl::string_view text,
                                                       bool add_special_tokens) const {
  REPRISE_ASSIGN_OR_RETURN(auto ids, EncodeAtMost(text, SIZE_MAX, add_special_tokens));
  return std::move(ids).value();
}

absl::StatusOr<std::optional<std::vector<int32_t>>> Tokenizer::EncodeAtMost(
    absl::string_view text, size_t max_ids, bool add_special_tokens) const {
  REPRISE_RETURN_IF_ERROR(CheckValidUtf8(text));
  const PostProcessor& around = tables_->post_processor;
  std::vector<int32_t> ids;
  if (add_special_tokens) ids = around.before;
  const absl::Status status = tables_->AppendIds(text, max_ids, &ids);
  if (absl::IsCancelled(status)) return std::nullopt;
  REPRISE_RETURN_IF_ERROR(status);
  if (add_special_tokens) ids.insert(ids.end(), around.after.begin(), around.after.end());
  if (ids.size() > max_ids) return std::nullopt;
  return ids;
}

std::string Tokenizer::Decode(absl::Span<const int32_t> ids, bool skip_special_tokens) const {
  TokenDecoder decoder = tables_->decoder;
  std::string text;
  for (const int32_t id : ids) tables_->PushId(id, skip_special_tokens, &decoder, &text);
  decoder.Finish(&text);
  return text;
}

std::optional<int32_t> Tokenizer::TokenToId(absl::string_view token) const {
  const auto found = tables_->added.find(std::string{token});
  const int32_t id = found != tables_->added.end() ? found->second.id : tables_->model.IdOf(token);
  return id == kNoToken ? std::nullopt : std::optional<int32_t>(id);
}

int32_t Tokenizer::vocab_size() const { return tables_->vocab_size; }

struct TextStream::State {
  std::shared_ptr<const Tokenizer::Tables> tables;
  bool skip_special_tokens;
  TokenDecoder decoder;
};

TextStream::TextStream(const Tokenizer& tokenizer, bool skip_special_tokens,
                       absl::Span<const int32_t> prompt_ids)
    : state_(std::make_unique<State>(
          State{tokenizer.tables_, skip_special_tokens, tokenizer.tables_->decoder})) {
  for (const int32_t id : prompt_ids) Push(id);
  state_->decoder.DropHeldText();
}

TextStream::TextStream(TextStream&&) noexcept = default;
TextStream& TextStream::operator=(TextStream&&) noexcept = default;
TextStream::~TextStream() = default;

std::string TextStream::Push(int32_t id) {
  std::string text;
  state_->tables->PushId(id, state_->skip_special_tokens, &state_->decoder, &text);
  return text;
}

std::string TextStream::Finish() {
  std::string text;
  state_->decoder.Finish(&text);
  return text;
}

}  // namespace reprise::decode
