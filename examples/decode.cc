// Asks a model a question with graph replay, then again eagerly, and compares the two.
//   decode [MODEL [DEVICE]]
#include "reprise/decode.h"

#include <cstdio>
#include <iostream>
#include <string>
#include <vector>

namespace {

using reprise::Device;
using reprise::GraphMode;
using namespace reprise::decode;  // NOLINT(google-build-using-namespace)

constexpr char kQuestion[] = "What are the three most important things to know about the Moon?";

void ShowProgress(const DownloadProgress& progress) {
  const int filled = progress.total_bytes > 0 ? 30 * progress.done_bytes / progress.total_bytes : 0;
  std::fprintf(stderr, "\r[%-30s] %s%s", std::string(filled, '#').c_str(), progress.file.c_str(),
               progress.finished ? "\n" : "");
}

absl::Status ShowText(size_t /*request*/, absl::string_view text) {
  std::cout << text << std::flush;
  return absl::OkStatus();
}

// A base model has no chat template, and continues the question as plain text.
absl::StatusOr<std::vector<int32_t>> EncodeQuestion(const std::string& folder,
                                                    const Tokenizer& tokenizer) {
  const absl::StatusOr<ChatTemplate> chat_template = ChatTemplate::Load(folder);
  if (reprise::CodeOf(chat_template.status()) == reprise::Code::kNotFound) {
    return tokenizer.Encode(kQuestion);
  }
  REPRISE_RETURN_IF_ERROR(chat_template.status());
  Chat chat;
  chat.messages = {{"user", kQuestion}};
  chat.enable_thinking = false;
  return chat_template->Encode(chat, tokenizer);
}

absl::Status Run(const std::string& model_name, const std::string& device_name) {
  REPRISE_ASSIGN_OR_RETURN(const Device device, Device::Open(device_name));
  REPRISE_ASSIGN_OR_RETURN(const std::string folder,
                           ResolveModel(model_name, {"main", ShowProgress}));
  REPRISE_ASSIGN_OR_RETURN(const Tokenizer tokenizer, Tokenizer::Load(folder));

  Request request;
  REPRISE_ASSIGN_OR_RETURN(request.prompt_ids, EncodeQuestion(folder, tokenizer));
  request.max_tokens = 96;

  ModelOptions options;
  options.max_batch = 1;
  options.max_context = static_cast<int64_t>(request.prompt_ids.size()) + request.max_tokens;
  REPRISE_ASSIGN_OR_RETURN(const Model model, Model::Load(device, folder, options));

  // Without the prefix cache, every run does the same sums.
  EngineOptions settings = {GraphMode::kOn, tokenizer, /*prefix_cache=*/false};

  // The first decode step runs eagerly and the second is captured, from the embedding to the
  // sampled token. Every later step is one graph launch.
  REPRISE_ASSIGN_OR_RETURN(Engine replaying, Engine::Create(model, settings));
  std::cout << kQuestion << "\n\n";
  REPRISE_ASSIGN_OR_RETURN(const Generation first, replaying.Generate({request}, ShowText));
  std::cout << "\n\n";
  REPRISE_RETURN_IF_ERROR(first.completions[0].error);

  // The graph is kept, so this run is all replays. A second engine shares the weights.
  REPRISE_ASSIGN_OR_RETURN(const Generation replayed, replaying.Generate({request}));
  settings.graphs = GraphMode::kOff;
  REPRISE_ASSIGN_OR_RETURN(Engine launching, Engine::Create(model, settings));
  REPRISE_ASSIGN_OR_RETURN(const Generation eager, launching.Generate({request}));
  if (replayed.completions[0].logprobs != eager.completions[0].logprobs) {
    return absl::InternalError("replay and eager execution differ");
  }
  std::printf("%s (%s), %s\n", device.name().c_str(), device.properties().name,
              DTypeName(model.plan().dtype));
  std::printf("replay: %.1f tokens/s\n", replayed.timing.decode_tokens_per_s());
  std::printf("eager:  %.1f tokens/s, with the same output bit for bit\n",
              eager.timing.decode_tokens_per_s());
  return absl::OkStatus();
}

}  // namespace

int main(int argc, char** argv) {
  const absl::Status status =
      Run(argc > 1 ? argv[1] : "HuggingFaceTB/SmolLM2-135M-Instruct", argc > 2 ? argv[2] : "auto");
  if (!status.ok()) std::cerr << "decode: " << status.message() << "\n";
  return status.ok() ? 0 : 1;
}
