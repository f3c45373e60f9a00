#include "decode/checkpoint/other_formats.h"

#include <fnmatch.h>

#include <algorithm>
#include <filesystem>
#include <iterator>
#include <system_error>

#include "absl/strings/match.h"

namespace reprise::decode {
namespace {

struct OtherFormat {
  const char* pattern;
  const char* advice;  // Null for what says nothing about the weights.
};

constexpr char kUnfinishedAdvice[] = "; a download has not finished, so resume it";
constexpr char kGgufAdvice[] =
    "; GGUF files are not supported, so use the model's safetensors release";
constexpr char kPickleAdvice[] =
    "; PyTorch's .bin and .pth files are not supported, so convert them with save_pretrained()";

// In a folder with several, the first is the likeliest to be the model.
constexpr OtherFormat kOtherFormats[] = {
    {"training_args.bin", nullptr},
    {"*.safetensors.crdownload", kUnfinishedAdvice},
    {"*.safetensors.part", kUnfinishedAdvice},
    {"model-*-of-*.safetensors", "; download the index that belongs to its shards"},
    {"*.gguf", kGgufAdvice},
    {"pytorch_model*.bin*", kPickleAdvice},
    {"consolidated*.safetensors",
     "; consolidated.safetensors is Mistral's own format, so download the model's files for "
     "transformers"},
    {"adapter_model.*",
     "; an adapter is not a whole model, so merge it into its base with PEFT's merge_and_unload()"},
    {"*.safetensors", "; the weights must be named model.safetensors, or be listed in its index"},
    {"*.bin", kPickleAdvice},
    {"*.pth", kPickleAdvice},
    {"*.pt", kPickleAdvice},
};

// No pattern matches a hidden file, such as the ._ copies that macOS leaves.
const OtherFormat* FindOtherFormat(const std::filesystem::path& path) {
  const auto* found =
      std::find_if(std::begin(kOtherFormats), std::end(kOtherFormats), [&](const auto& format) {
        return fnmatch(format.pattern, path.filename().c_str(), FNM_PERIOD | FNM_CASEFOLD) == 0;
      });
  return found != std::end(kOtherFormats) && found->advice != nullptr ? found : nullptr;
}

}  // namespace

const char* AdviceForFile(const std::string& path, const char* otherwise) {
  const OtherFormat* format = FindOtherFormat(path);
  return format != nullptr ? format->advice : otherwise;
}

const char* AdviceForContent(absl::string_view start, const char* otherwise) {
  if (absl::StartsWith(start, "GGUF")) return kGgufAdvice;
  // torch.save writes a zip archive, or a bare pickle.
  return absl::StartsWith(start, "PK\3\4") || absl::StartsWith(start, "\x80\x02\x8a\n")
             ? kPickleAdvice
             : otherwise;
}

const char* AdviceForFolder(const std::string& folder, const char* otherwise) {
  const OtherFormat* first = nullptr;
  std::error_code error;
  for (std::filesystem::directory_iterator at(folder, error), end; !error && at != end;
       at.increment(error)) {
    const OtherFormat* format = FindOtherFormat(at->path());
    if (format != nullptr && (first == nullptr || format < first)) first = format;
  }
  return first != nullptr ? first->advice : otherwise;
}

}  // namespace reprise::decode
