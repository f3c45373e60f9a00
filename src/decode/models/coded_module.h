// A projection that a GPTQ or AWQ checkpoint stores as codes, scales and zeros.
//
// Both have weight = scale * (code - zero), `scales` [groups, outputs], and `qzeros` in i32 words
// along the outputs. A word of GPTQ's `qweight` [inputs / codes in a word, outputs] holds
// neighbouring inputs, and `g_idx` gives each input's group. A word of AWQ's [inputs, outputs / 8]
// holds outputs 0, 2, 4, 6, 1, 3, 5, 7, as its zeros do. Words fill from the lowest bits.
#ifndef REPRISE_DECODE_MODELS_CODED_MODULE_H_
#define REPRISE_DECODE_MODELS_CODED_MODULE_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "decode/checkpoint/safetensors.h"
#include "reprise/decode/config.h"

namespace reprise::decode {

struct CodedModule {
  CodeLayout layout = CodeLayout::kGptqV2;
  int bits = 4;
  int64_t inputs = 0;
  int64_t outputs = 0;
  StoredTensor codes, zeros, scales;
  // The inputs, sorted by group. Empty if they already are.
  std::vector<int32_t> order;
  // The largest ops::WeightEncoding::group_size that keeps sorted inputs of different groups apart,
  // and the group of each run of so many.
  int64_t run_size = 0;
  std::vector<int32_t> group_of_run;
};

// A checkpoint's coded modules, each checked once.
class CodedModules {
 public:
  CodedModules(const Checkpoint& checkpoint, const ModelConfig& config)
      : checkpoint_(checkpoint), config_(config.quantisation) {}

  // Null if `module` is not stored as codes. An error names the tensor at fault.
  absl::StatusOr<std::shared_ptr<const CodedModule>> Find(const std::string& module,
                                                          int64_t outputs, int64_t inputs);

 private:
  absl::Status FindTensors(const std::string& name, CodedModule& module) const;
  absl::StatusOr<std::vector<int32_t>> ReadGroups(const std::string& name,
                                                  const CodedModule& module) const;

  const Checkpoint& checkpoint_;
  const std::optional<QuantisationConfig> config_;
  std::map<std::string, std::shared_ptr<const CodedModule>> found_;
};

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_MODELS_CODED_MODULE_H_
