// What each family calls its tensors.
#ifndef REPRISE_DECODE_MODELS_TENSOR_NAMES_H_
#define REPRISE_DECODE_MODELS_TENSOR_NAMES_H_

#include <string>
#include <vector>

namespace reprise::decode {

struct MlpNames {
  std::vector<std::string> input;  // With a gate: the gate, then the values.
  std::string output;
};

struct ExpertNames {
  std::string router;
  bool router_is_f32 = false;   // The checkpoint stores it so, and the family keeps it so.
  std::string correction_bias;  // A tensor's whole name, as are the next two.
  std::string fused_gate_up;
  std::string fused_down;
  std::string list;  // Followed by an expert's index, and then by the names of `each`.
  MlpNames each;
  bool are_fused = true;  // The checkpoint has 3-D tensors, and not a list.
  MlpNames shared;
  std::string shared_gate;
};

struct DeltaNetNames {
  std::string qkv;
  std::string gate;
  std::string a;
  std::string b;
  std::string conv;
  std::string a_log;  // A tensor's whole name, as is the next.
  std::string dt_bias;
  std::string norm;
  std::string output;
};

// Modules, to which ".weight" or ".bias" is added.
struct TensorNames {
  std::string prefix;  // Before every name but the head's.
  std::vector<std::string> other_prefixes = {""};
  std::string embedding;
  std::string positions;
  std::string final_norm;
  std::string head = "lm_head";
  bool embedding_is_head = false;  // A tied pair is stored under the head's name alone.
  std::string layers;  // Followed by the layer's index, and then by one of the names below.

  std::string mixer_norm;
  std::vector<std::string> qkv;  // Three modules, or one that is already fused.
  std::string other_query;       // What a checkpoint may call qkv[0] instead.
  std::string query_norm;
  std::string key_norm;
  std::string attention_output;
  DeltaNetNames delta_net;
  std::string mlp_norm;
  MlpNames mlp;
  ExpertNames experts;
  bool layers_are_transposed = false;  // Their matrices are stored as [inputs, outputs].
};

TensorNames LlamaNames();
TensorNames Qwen35Names();
TensorNames MiniCpm5MoeNames();
TensorNames Gpt2Names();

}  // namespace reprise::decode

#endif  // REPRISE_DECODE_MODELS_TENSOR_NAMES_H_
