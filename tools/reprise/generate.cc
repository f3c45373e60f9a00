#include <algorithm>
#include <string>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "command.h"
#include "flags.h"
#include "model_flags.h"
#include "output.h"
#include "text_flags.h"

namespace reprise::tool {
namespace {

struct GenerateFlags {
  void AddTo(CLI::App& app) {
    model.AddNameTo(app)->required();
    model.AddTo(app);
    prompt.AddTo(app, "--prompt", "--prompt-file");
    AddNumber<int64_t>(app, "--max-tokens", max_tokens,
                       "The most tokens to add (default 128, or what the context has room for)", 1,
                       decode::kMaxContext);
    AddSamplingFlags(app, request);
    // Not bound to the vector, since CLI11 would split a value in brackets at its commas.
    app.add_option("--stop", "End where this text appears; may be repeated")
        ->type_name("TEXT")
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
        ->each([this](const std::string& stop) { request.stop.push_back(stop); });
    app.add_flag("--ignore-eos", request.ignore_eos, "Go on past the model's end tokens");
  }

  ModelFlags model;
  TextFlags prompt;
  std::optional<int64_t> max_tokens;
  decode::Request request;
  bool json = false;
};

absl::Status PrintCompletion(const decode::Request& request, const decode::Completion& completion) {
  nlohmann::json line = {{"prompt_ids", request.prompt_ids},
                         {"token_ids", completion.token_ids},
                         {"logprobs", completion.logprobs},
                         {"text", completion.text},
                         {"finish_reason", decode::FinishReasonName(completion.finish_reason)}};
  if (!completion.error.ok()) line["error"] = absl::StrCat(completion.error.message());
  return PrintJson(line);
}

// Generates, and prints the completion in the form that the flags ask for.
absl::Status Complete(const GenerateFlags& flags, const decode::Model& model,
                      const decode::GeneratorOptions& options, const decode::Request& request) {
  REPRISE_ASSIGN_OR_RETURN(decode::Generator generator, decode::Generator::Create(model, options));
  const auto stream_text = [&](size_t, absl::string_view text) {
    return flags.json ? absl::OkStatus() : Print(text);
  };
  REPRISE_ASSIGN_OR_RETURN(const decode::Generation generation,
                           generator.Generate({request}, stream_text));
  const decode::Completion& completion = generation.completions[0];
  if (flags.json) {
    REPRISE_RETURN_IF_ERROR(PrintCompletion(request, completion));
  } else if (!completion.token_ids.empty()) {
    const std::string ids = options.tokenizer ? "" : absl::StrJoin(completion.token_ids, ",");
    REPRISE_RETURN_IF_ERROR(Print(ids + "\n"));
  }
  REPRISE_RETURN_IF_ERROR(completion.error);
  PrintNote(absl::StrFormat(
      "%s, %s: %d prompt tokens at %.1f tokens/s, %d new at %.1f tokens/s (%s)",
      model.device().name(), DTypeName(model.plan().dtype), request.prompt_ids.size(),
      generation.timing.prefill_tokens_per_s(), completion.token_ids.size(),
      generation.timing.decode_tokens_per_s(), DescribeGraphs(generator.graph_stats())));
  return absl::OkStatus();
}

absl::Status RunGenerate(const GenerateFlags& flags) {
  REPRISE_ASSIGN_OR_RETURN(const TextFlags prompt, flags.prompt.WithFileRead());
  REPRISE_ASSIGN_OR_RETURN(const Device device, Device::Open(flags.model.device));
  REPRISE_ASSIGN_OR_RETURN(const std::string folder, flags.model.Resolve());
  REPRISE_ASSIGN_OR_RETURN(const decode::ModelConfig config, decode::ReadModelConfig(folder));
  const absl::StatusOr<decode::Tokenizer> tokenizer = decode::Tokenizer::Load(folder);

  decode::Request request = flags.request;
  REPRISE_ASSIGN_OR_RETURN(request.prompt_ids, prompt.Ids(tokenizer));
  const auto prompt_tokens = static_cast<int64_t>(request.prompt_ids.size());
  const decode::ModelOptions limits =
      flags.model.SizedFor(config, prompt_tokens + flags.max_tokens.value_or(request.max_tokens));
  request.max_tokens = flags.max_tokens.value_or(
      std::clamp<int64_t>(limits.max_context - prompt_tokens, 1, request.max_tokens));
  REPRISE_ASSIGN_OR_RETURN(const decode::Model model, decode::Model::Load(device, folder, limits));

  if (!model.defaults().ignored_settings.empty()) {
    PrintNote("note: decoding without these settings of the model, which are not implemented: " +
              absl::StrJoin(model.defaults().ignored_settings, ", "));
  }
  decode::GeneratorOptions options;
  options.graphs = flags.model.graphs;
  if (tokenizer.ok()) {
    options.tokenizer = *tokenizer;
  } else if (CodeOf(tokenizer.status()) != Code::kNotFound) {
    PrintNote(absl::StrCat("note: giving ids and no text: ", tokenizer.status().message()));
  }
  return Complete(flags, model, options, request);
}

}  // namespace

Command AddGenerate(CLI::App& app) {
  return AddCommand(app, "generate", "Continue a prompt", RunGenerate);
}

}  // namespace reprise::tool
