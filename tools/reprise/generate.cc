#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "command.h"
#include "flags.h"
#include "model_flags.h"
#include "output.h"
#include "request_file.h"
#include "text_file.h"
#include "text_flags.h"

namespace reprise::tool {
namespace {

struct GenerateFlags {
  void AddTo(CLI::App& app) {
    model.AddNameTo(app)->required();
    model.AddTo(app);
    text.AddTo(app, "--prompt", "--prompt-file")
        ->add_option_function<std::string>(
            "--requests", [this](const std::string& path) { requests = path; },
            "A JSON request on each line, for which the flags are defaults; - is standard input")
        ->type_name("FILE");
    AddNumber<int64_t>(app, "--batch", batch, "The most --requests that run at once (default 32)",
                       1, decode::kMaxBatch);
    AddChatFlags(app);
    AddNumber<int64_t>(app, "--max-tokens", order.max_tokens,
                       "The most tokens to add (default 128, or what the context has room for)", 1,
                       decode::kMaxContext);
    AddSamplingFlags(app, order.request);
    // Not bound to the vector, since CLI11 would split a value in brackets at its commas.
    app.add_option("--stop", "End where this text appears; may be repeated")
        ->type_name("TEXT")
        ->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)
        ->each([this](const std::string& stop) { order.request.stop.push_back(stop); });
    app.add_flag("--ignore-eos", order.request.ignore_eos, "Go on past the model's end tokens");
  }

  void AddChatFlags(CLI::App& app) {
    for (CLI::Option* flag :
         {app.add_flag("--chat", order.prompt.chat,
                       "Send the prompt as a user's message, through the model's chat template"),
          app.add_option_function<std::string>(
              "--system", [this](const std::string& message) { order.prompt.system = message; },
              "A system message before it; implies --chat"),
          AddChoice<bool>(app, "--thinking", order.prompt.thinking,
                          "The template's enable_thinking switch; implies --chat",
                          {{"on", true}, {"off", false}})}) {
      flag->excludes(text.ids_flag());
    }
  }

  ModelFlags model;
  TextFlags text;
  std::optional<std::string> requests;
  int64_t batch = decode::ModelOptions().max_batch;
  Order order;
  bool json = false;
};

absl::StatusOr<std::vector<Order>> ReadOrders(const GenerateFlags& flags) {
  if (flags.requests) {
    REPRISE_ASSIGN_OR_RETURN(RequestFile file,
                             ReadRequestFile(*flags.requests, flags.order, ReadTextFile));
    if (!file.unknown_members.empty()) {
      PrintNote("note: ignoring these members of requests: " +
                absl::StrJoin(file.unknown_members, ", "));
    }
    return std::move(file.orders);
  }
  Order order = flags.order;
  REPRISE_ASSIGN_OR_RETURN(const Prompt given, flags.text.Read(kMaxPromptBytes));
  order.prompt.content = given.content;
  order.prompt.file = given.file;
  return std::vector{order};
}

// Fills in each request's ids and length, and returns limits with room for just those.
decode::ModelOptions SettleOrders(const GenerateFlags& flags, const decode::ModelConfig& config,
                                  PromptEncoder& encoder, std::vector<Order>& orders) {
  const int64_t limit = flags.model.ContextLimit(config);
  std::vector<int64_t> lengths;
  for (Order& order : orders) {
    if (!order.error.ok()) continue;
    // Past the limit, so that a prompt that is only a little too long is told its length.
    const int64_t most_counted = 2 * limit;
    absl::StatusOr<std::optional<std::vector<int32_t>>> ids =
        encoder.Encode(order.prompt, most_counted);
    order.error = ids.status();
    if (!ids.ok()) continue;
    const int64_t prompt = *ids ? static_cast<int64_t>((*ids)->size()) : most_counted;
    // The engine would say so too, but only once the weights had loaded.
    if (prompt >= limit) {
      order.error = Error(Code::kInvalidArgument, "a prompt of ", *ids ? "" : "over ", prompt,
                          " tokens leaves no room in max_context of ", limit, "; shorten it",
                          config.rope || limit < config.context ? ", or raise max_context" : "");
      continue;
    }
    decode::Request& request = order.request;
    request.prompt_ids = **std::move(ids);
    request.max_tokens =
        order.max_tokens.value_or(std::clamp<int64_t>(limit - prompt, 1, request.max_tokens));
    lengths.push_back(prompt + std::clamp<int64_t>(request.max_tokens, 1, limit));
  }
  return flags.model.SizedFor(config, lengths, flags.batch);
}

absl::Status PrintCompletion(const Order& order, const decode::Completion& completion) {
  nlohmann::json line = {{"prompt_ids", order.request.prompt_ids},
                         {"token_ids", completion.token_ids},
                         {"logprobs", completion.logprobs},
                         {"text", completion.text},
                         {"finish_reason", decode::FinishReasonName(completion.finish_reason)}};
  if (!order.id.empty()) line["id"] = nlohmann::json::parse(order.id);
  if (!completion.error.ok()) line["error"] = absl::StrCat(completion.error.message());
  return PrintJson(line);
}

// Prints the completion in the form that the flags ask for, and returns a summary.
absl::StatusOr<std::string> CompleteOne(decode::Engine& engine, const Order& order, bool json,
                                        bool has_text) {
  const auto stream_text = [](size_t, absl::string_view text) { return Print(text); };
  REPRISE_ASSIGN_OR_RETURN(
      const decode::Generation generation,
      engine.Generate({order.request}, json ? decode::Engine::TextCallback() : stream_text));
  const decode::Completion& completion = generation.completions[0];
  const bool has_tokens = !completion.token_ids.empty();
  if (json && (has_tokens || CodeOf(completion.error) == Code::kNonFinite)) {
    REPRISE_RETURN_IF_ERROR(PrintCompletion(order, completion));
  } else if (has_tokens) {
    const std::string ids = has_text ? "" : absl::StrJoin(completion.token_ids, ",");
    REPRISE_RETURN_IF_ERROR(Print(ids + "\n"));
  }
  REPRISE_RETURN_IF_ERROR(completion.error);
  return absl::StrFormat("%d prompt tokens at %.1f tokens/s, %d new at %.1f tokens/s",
                         order.request.prompt_ids.size(), generation.timing.prefill_tokens_per_s(),
                         completion.token_ids.size(), generation.timing.decode_tokens_per_s());
}

// Prints a line of JSON for every order, and only then reports any that failed.
absl::StatusOr<std::string> CompleteAll(decode::Engine& engine, const std::vector<Order>& orders) {
  std::vector<decode::Request> requests;
  for (const Order& order : orders) {
    if (order.error.ok()) requests.push_back(order.request);
  }
  REPRISE_ASSIGN_OR_RETURN(decode::Generation generation, engine.Generate(requests));
  auto next = generation.completions.begin();
  absl::Status first_error;
  size_t failed = 0;
  for (const Order& order : orders) {
    decode::Completion completion = {{}, {}, "", decode::FinishReason::kError, order.error};
    if (order.error.ok()) completion = std::move(*next++);
    REPRISE_RETURN_IF_ERROR(PrintCompletion(order, completion));
    first_error.Update(Annotate(completion.error, absl::StrCat("the first, on line ", order.line)));
    if (!completion.error.ok()) ++failed;
  }
  if (failed > 0) {
    return Error(CodeOf(first_error), failed, " of ", orders.size(), " requests failed; ",
                 first_error.message());
  }
  const decode::EngineStats stats = engine.stats();
  const double seconds = generation.timing.prefill_seconds + generation.timing.decode_seconds;
  return absl::StrFormat("%d requests, %d prompt tokens (%d cached), %d new at %.1f tokens/s",
                         orders.size(), generation.timing.prompt_tokens, stats.cached_tokens,
                         stats.generated_tokens,
                         decode::GenerationTiming::Rate(stats.generated_tokens, seconds));
}

absl::Status GenerateAt(Site& site, const GenerateFlags& flags) {
  // First, so that a wrong path fails before a download.
  REPRISE_ASSIGN_OR_RETURN(std::vector<Order> orders, ReadOrders(flags));
  REPRISE_ASSIGN_OR_RETURN(const Device device, site.OpenDevice());
  const std::future<void> started = StartInBackground(device);
  REPRISE_ASSIGN_OR_RETURN(const std::string folder, flags.model.Resolve());
  REPRISE_ASSIGN_OR_RETURN(const decode::ModelConfig config, decode::ReadModelConfig(folder));
  PromptEncoder encoder(folder);
  const decode::ModelOptions limits = SettleOrders(flags, config, encoder, orders);
  if (!flags.requests) REPRISE_RETURN_IF_ERROR(orders[0].error);
  started.wait();
  REPRISE_ASSIGN_OR_RETURN(const decode::Model model, site.Load(folder, limits));

  flags.model.NoteWeights(model);
  if (!model.defaults().ignored_settings.empty()) {
    PrintNote("note: decoding without these settings of the model, which are not implemented: " +
              absl::StrJoin(model.defaults().ignored_settings, ", "));
  }
  decode::EngineOptions options;
  options.graphs = flags.model.graphs;
  if (const auto& tokenizer = encoder.tokenizer(); tokenizer.ok()) {
    options.tokenizer = *tokenizer;
  } else if (CodeOf(tokenizer.status()) != Code::kNotFound) {
    PrintNote(absl::StrCat("note: giving ids and no text: ", tokenizer.status().message()));
  }
  REPRISE_ASSIGN_OR_RETURN(decode::Engine engine, decode::Engine::Create(model, options));
  REPRISE_ASSIGN_OR_RETURN(
      const std::string summary,
      flags.requests ? CompleteAll(engine, orders)
                     : CompleteOne(engine, orders[0], flags.json, options.tokenizer.has_value()));
  PrintNote(absl::StrFormat("%s, %s: %s (%s)", DescribePlace(model), DescribeTypes(model), summary,
                            DescribeGraphs(engine.stats().graphs)));
  return absl::OkStatus();
}

absl::Status RunGenerate(const GenerateFlags& flags) {
  return flags.model.Run([&](Site& site) { return GenerateAt(site, flags); });
}

}  // namespace

Command AddGenerate(CLI::App& app) {
  return AddCommand(app, "generate", "Continue a prompt, or a file of requests", RunGenerate);
}

}  // namespace reprise::tool
