#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "command.h"
#include "model_flags.h"
#include "output.h"
#include "text_flags.h"

namespace reprise::tool {
namespace {

struct PerplexityFlags {
  void AddTo(CLI::App& app) {
    model.AddNameTo(app)->required();
    model.AddTo(app);
    text.AddTo(app, "--text,--prompt", "--file,--prompt-file");
  }

  ModelFlags model;
  TextFlags text;
  bool json = false;
};

absl::Status PerplexityAt(Site& site, const PerplexityFlags& flags) {
  REPRISE_ASSIGN_OR_RETURN(const Prompt text, flags.text.Read());
  REPRISE_ASSIGN_OR_RETURN(const Device device, site.OpenDevice());
  const std::future<void> started = StartInBackground(device);
  REPRISE_ASSIGN_OR_RETURN(const std::string folder, flags.model.Resolve());
  REPRISE_ASSIGN_OR_RETURN(const decode::ModelConfig config, decode::ReadModelConfig(folder));
  REPRISE_ASSIGN_OR_RETURN(const auto encoded, PromptEncoder(folder).Encode(text));
  const std::vector<int32_t>& ids = *encoded;
  const decode::ModelOptions limits = flags.model.SizedFor(
      config, {std::min(static_cast<int64_t>(ids.size()), flags.model.ContextLimit(config))}, 1);
  started.wait();
  REPRISE_ASSIGN_OR_RETURN(const decode::Model model, site.Load(folder, limits));
  flags.model.NoteWeights(model);
  REPRISE_ASSIGN_OR_RETURN(decode::Engine engine, decode::Engine::Create(model));
  REPRISE_ASSIGN_OR_RETURN(const decode::Scores scores, engine.Score(ids));
  if (flags.json) {
    return PrintJson({{"perplexity", scores.perplexity},
                      {"weights", WeightsLabel(model)},
                      {"tokens", ids.size()},
                      {"scored_tokens", scores.logprobs.size()},
                      {"window", limits.max_context},
                      {"token_ids", ids},
                      {"logprobs", scores.logprobs}});
  }
  return Print(absl::StrFormat("perplexity %.4f over %d tokens, in windows of %d\n",
                               scores.perplexity, scores.logprobs.size(), limits.max_context));
}

absl::Status RunPerplexity(const PerplexityFlags& flags) {
  return flags.model.Run([&](Site& site) { return PerplexityAt(site, flags); });
}

}  // namespace

Command AddPerplexity(CLI::App& app) {
  return AddCommand(app, "perplexity", "Score a text, in windows of --max-context tokens",
                    RunPerplexity);
}

}  // namespace reprise::tool
