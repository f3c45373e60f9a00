// Edits the safetensors files of a scratch checkpoint.
#ifndef REPRISE_TESTS_DECODE_STORED_TENSORS_H_
#define REPRISE_TESTS_DECODE_STORED_TENSORS_H_

#include <cstring>
#include <filesystem>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "checkpoint/scratch_folder.h"
#include "decode/checkpoint/file.h"
#include "decode/checkpoint/json.h"
#include "support/test_support.h"

namespace reprise::test {

struct StoredTensor {
  std::string dtype;
  std::vector<size_t> shape;
  std::string bytes;
};

class StoredTensors {
 public:
  explicit StoredTensors(const ScratchFolder& folder) : folder_(folder) {
    for (const auto& entry : std::filesystem::directory_iterator(folder.path())) {
      if (!absl::StrContains(entry.path().filename().string(), ".safetensors")) continue;
      files_.push_back(entry.path());
      if (entry.path().extension() == ".safetensors") Read(entry.path());
    }
  }

  StoredTensor& Find(const std::string& ending) {
    for (auto& [name, tensor] : tensors_) {
      if (absl::EndsWith(name, ending)) return tensor;
    }
    throw std::out_of_range("no tensor's name ends with " + ending);
  }

  void Add(const std::string& name, const StoredTensor& tensor) { tensors_[name] = tensor; }
  void Clear() { tensors_.clear(); }
  void Erase(const std::string& name) { tensors_.erase(name); }

  // As one file, in place of any shards.
  void Save() const {
    decode::Json header;
    std::string data;
    for (const auto& [name, tensor] : tensors_) {
      header[name] = {{"dtype", tensor.dtype},
                      {"shape", tensor.shape},
                      {"data_offsets", {data.size(), data.size() + tensor.bytes.size()}}};
      data += tensor.bytes;
    }
    const std::string text = header.dump();
    const uint64_t size = text.size();
    for (const std::filesystem::path& file : files_) std::filesystem::remove(file);
    folder_.Write("model.safetensors",
                  std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + text + data);
  }

 private:
  void Read(const std::string& file) {
    const std::string bytes = ValueOf(decode::ReadFile(file));
    uint64_t size = 0;
    std::memcpy(&size, bytes.data(), sizeof(size));
    decode::Json header = decode::Json::parse(bytes.substr(sizeof(size), size));
    header.erase("__metadata__");
    for (const auto& item : header.items()) {
      const std::vector<size_t> offsets = item.value().at("data_offsets");
      Add(item.key(), {item.value().at("dtype"), item.value().at("shape"),
                       bytes.substr(sizeof(size) + size + offsets[0], offsets[1] - offsets[0])});
    }
  }

  const ScratchFolder& folder_;
  std::vector<std::filesystem::path> files_;
  std::map<std::string, StoredTensor> tensors_;
};

}  // namespace reprise::test

#endif  // REPRISE_TESTS_DECODE_STORED_TENSORS_H_
