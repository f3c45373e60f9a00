#include "decode/checkpoint/safetensors.h"

#include <algorithm>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "absl/strings/match.h"
#include "decode/checkpoint/file.h"
#include "decode/checkpoint/json.h"
#include "decode/checkpoint/other_formats.h"

namespace reprise::decode {

// A tensor as its file's header describes it.
struct TensorEntry {
  std::string name;
  std::string type;
  std::vector<int64_t> shape;
  size_t offset = 0;
  size_t bytes = 0;
  size_t file = 0;
};

namespace {

constexpr size_t kHeaderLengthBytes = 8;

struct ElementType {
  const char* name;
  size_t bytes;
  std::optional<DType> dtype;
};

// Types that are not listed, such as those of under a byte, skip only the check of their size.
constexpr ElementType kElementTypes[] = {
    {"F32", 4, DType::kF32}, {"F16", 2, DType::kF16}, {"BF16", 2, DType::kBf16},
    {"I32", 4, DType::kI32}, {"F64", 8, {}},          {"I64", 8, {}},
    {"U64", 8, {}},          {"U32", 4, {}},          {"I16", 2, {}},
    {"U16", 2, {}},          {"I8", 1, {}},           {"U8", 1, {}},
    {"BOOL", 1, {}},         {"F8_E4M3", 1, {}},      {"F8_E5M2", 1, {}},
};

const ElementType* FindElementType(const std::string& name) {
  for (const ElementType& type : kElementTypes) {
    if (name == type.name) return &type;
  }
  return nullptr;
}

absl::Status CheckTensorSize(const TensorEntry& entry) {
  const ElementType* type = FindElementType(entry.type);
  size_t needed = type != nullptr ? type->bytes : 1;
  const auto shape = [&] { return "shape " + DescribeJson(entry.shape); };
  for (const int64_t extent : entry.shape) {
    if (extent < 0) return Error(Code::kBadFile, shape(), " has a negative size");
    if (__builtin_mul_overflow(needed, extent, &needed)) {
      return Error(Code::kBadFile, shape(), " is too large");
    }
  }
  if (type == nullptr || needed == entry.bytes) return absl::OkStatus();
  return Error(Code::kBadFile, shape(), " of ", entry.type, " needs ", needed,
               " bytes, but its data_offsets span ", entry.bytes);
}

absl::StatusOr<TensorEntry> ParseTensorEntry(const std::string& name, const Json& json) {
  using Numbers = std::vector<int64_t>;
  TensorEntry entry;
  entry.name = name;
  REPRISE_ASSIGN_OR_RETURN(entry.type, RequiredField<std::string>(json, "dtype"));
  REPRISE_ASSIGN_OR_RETURN(entry.shape, RequiredField<Numbers>(json, "shape"));
  REPRISE_ASSIGN_OR_RETURN(const Numbers range, RequiredField<Numbers>(json, "data_offsets"));
  if (range.size() != 2 || range[0] < 0 || range[1] < range[0]) {
    return Error(Code::kBadFile, "data_offsets ", DescribeJson(range), " are not a byte range");
  }
  entry.offset = range[0];
  entry.bytes = range[1] - range[0];
  REPRISE_RETURN_IF_ERROR(CheckTensorSize(entry));
  return entry;
}

absl::Status CutOffError(size_t size, size_t needed) {
  return Error(Code::kBadFile, "the file is cut off: it has ", size, " bytes and needs ", needed,
               "; delete it and download it again");
}

// The text of the JSON header, which follows its little-endian length.
absl::StatusOr<std::string> ReadHeaderText(const File& file, size_t size) {
  constexpr size_t kSniffedBytes = 32;
  std::string start(std::min(size, kSniffedBytes), '\0');
  REPRISE_RETURN_IF_ERROR(file.ReadAt(0, start.size(), start.data()));
  REPRISE_RETURN_IF_ERROR(CheckNotLfsPointer(start));
  if (size < kHeaderLengthBytes) return CutOffError(size, kHeaderLengthBytes);
  uint64_t length = 0;
  for (size_t i = 0; i < kHeaderLengthBytes; ++i) {
    length |= uint64_t{static_cast<uint8_t>(start[i])} << (8 * i);
  }
  const bool has_brace = start[kHeaderLengthBytes] == '{';
  const absl::string_view advice = AdviceForContent(start, "");
  if (length > kMaxJsonBytes && has_brace && advice.empty()) {
    return Error(Code::kBadFile, "the header has ", length, " bytes, more than the limit of ",
                 kMaxJsonBytes);
  }
  // A zip archive's first bytes can pass for a length.
  if (length == 0 || length > kMaxJsonBytes || (!advice.empty() && !has_brace)) {
    return Error(Code::kBadFile, "this is not a safetensors file: it begins with ",
                 Quoted(start.substr(0, kHeaderLengthBytes)), advice);
  }
  if (kHeaderLengthBytes + length > size) return CutOffError(size, kHeaderLengthBytes + length);
  std::string text(length, '\0');
  REPRISE_RETURN_IF_ERROR(file.ReadAt(kHeaderLengthBytes, length, text.data()));
  return text;
}

// The file's tensors, with offsets from its start. They must tile the data exactly.
absl::StatusOr<std::vector<TensorEntry>> ReadTensorEntries(const File& file, size_t size) {
  REPRISE_ASSIGN_OR_RETURN(const std::string text, ReadHeaderText(file, size));
  const absl::StatusOr<Json> header = ParseJson(text);
  if (!header.ok()) return Annotate(header.status(), "header");
  if (!header->is_object()) return Error(Code::kBadFile, "the header is not a JSON object");

  std::vector<TensorEntry> entries;
  for (const auto& member : header->items()) {
    if (member.key() == "__metadata__") continue;
    absl::StatusOr<TensorEntry> entry = ParseTensorEntry(member.key(), member.value());
    if (!entry.ok()) return Annotate(entry.status(), "tensor " + Quoted(member.key()));
    entries.push_back(*std::move(entry));
  }
  std::sort(entries.begin(), entries.end(), [](const TensorEntry& a, const TensorEntry& b) {
    return std::tie(a.offset, a.bytes) < std::tie(b.offset, b.bytes);
  });
  const size_t data_start = kHeaderLengthBytes + text.size();
  size_t end = data_start;
  for (TensorEntry& entry : entries) {
    entry.offset += data_start;
    if (entry.offset != end) {
      return Error(Code::kBadFile, "tensor ", Quoted(entry.name),
                   entry.offset < end ? " overlaps another" : " has a gap before it");
    }
    end += entry.bytes;
  }
  if (end > size) return CutOffError(size, end);
  if (end < size) return Error(Code::kBadFile, size - end, " bytes follow the last tensor");
  return entries;
}

// From tensor name to shard.
using WeightMap = std::map<std::string, std::string>;

absl::StatusOr<WeightMap> ParseWeightMap(const Json& index) {
  REPRISE_ASSIGN_OR_RETURN(const Json* listed, RequiredField<const Json*>(index, "weight_map"));
  if (listed->empty()) return Error(Code::kBadFile, "\"weight_map\" lists no tensors");
  WeightMap map;
  for (const auto& member : listed->items()) {
    REPRISE_ASSIGN_OR_RETURN(std::string shard, JsonAs<std::string>(member.value(), member.key()));
    if (absl::StartsWith(shard, "./")) shard.erase(0, 2);
    if (!StaysInFolder(shard)) {
      return Error(Code::kBadFile, "shard ", Quoted(shard), " is not inside the model's folder");
    }
    map.emplace(member.key(), std::move(shard));
  }
  return map;
}

absl::StatusOr<WeightMap> ReadWeightMap(const std::string& index_path) {
  REPRISE_ASSIGN_OR_RETURN(const Json index, ReadJsonFile(index_path));
  absl::StatusOr<WeightMap> map = ParseWeightMap(index);
  if (!map.ok()) return Annotate(map.status(), index_path);
  return map;
}

std::vector<std::string> ShardsOf(const WeightMap& map) {
  std::set<std::string> shards;
  for (const auto& listed : map) shards.insert(listed.second);
  return {shards.begin(), shards.end()};
}

}  // namespace

struct Checkpoint::State {
  // Adds the tensors of one file, but for those that `map` places in another.
  absl::Status AddFile(const std::string& name, const WeightMap& map) {
    REPRISE_ASSIGN_OR_RETURN(File file, File::OpenRegular(folder + "/" + name));
    REPRISE_ASSIGN_OR_RETURN(const size_t size, file.Size());
    absl::StatusOr<std::vector<TensorEntry>> entries = ReadTensorEntries(file, size);
    if (!entries.ok()) return Annotate(entries.status(), file.path());
    for (TensorEntry& entry : *entries) {
      const auto listed = map.find(entry.name);
      if (listed != map.end() && listed->second != name) continue;
      entry.file = files.size();
      tensors.emplace(entry.name, entry);
    }
    files.push_back(std::move(file));
    return absl::OkStatus();
  }

  absl::Status AddShards(const std::string& index_path) {
    REPRISE_ASSIGN_OR_RETURN(const WeightMap map, ReadWeightMap(index_path));
    for (const std::string& shard : ShardsOf(map)) {
      if (!PathExists(folder + "/" + shard)) {
        return Error(Code::kNotFound, index_path, " lists shard ", Quoted(shard),
                     ", which is missing; download it into the same folder");
      }
      REPRISE_RETURN_IF_ERROR(AddFile(shard, map));
    }
    for (const auto& [name, shard] : map) {
      if (tensors.count(name) != 0) continue;
      return Error(Code::kBadFile, index_path, " places tensor ", Quoted(name), " in ",
                   Quoted(shard), ", which does not hold it");
    }
    return absl::OkStatus();
  }

  absl::StatusOr<const TensorEntry*> FindEntry(absl::string_view name) const {
    const auto found = tensors.find(std::string{name});
    if (found != tensors.end()) return &found->second;
    return Error(Code::kNotFound, "the checkpoint in ", folder, " has no tensor ", Quoted(name));
  }

  std::string folder;
  std::vector<File> files;
  std::map<std::string, TensorEntry> tensors;
};

absl::StatusOr<Checkpoint> Checkpoint::Open(const std::string& folder,
                                            const std::string& other_stem) {
  if (!IsDirectory(folder)) return Error(Code::kNotFound, "cannot read folder ", folder);
  auto state = std::make_unique<State>();
  state->folder = folder;
  std::vector<std::string> files = {kWeightsFile};
  if (StaysInFolder(other_stem) && other_stem.find('/') == std::string::npos) {
    files.push_back(other_stem + ".safetensors");
  }
  for (const std::string& file : files) {
    const std::string path = absl::StrCat(folder, "/", file);
    const std::string index_path = path + ".index.json";
    if (!PathExists(path) && !PathExists(index_path)) continue;
    REPRISE_RETURN_IF_ERROR(PathExists(path) ? state->AddFile(file, {})
                                             : state->AddShards(index_path));
    return Checkpoint(std::move(state));
  }
  return Error(Code::kNotFound, folder, " has no ", kWeightsFile, " or ", kWeightsIndexFile,
               AdviceForFolder(folder, "; download the model's weights into it"));
}

Checkpoint::Checkpoint(std::unique_ptr<State> state) : state_(std::move(state)) {}
Checkpoint::Checkpoint(Checkpoint&&) noexcept = default;
Checkpoint& Checkpoint::operator=(Checkpoint&&) noexcept = default;
Checkpoint::~Checkpoint() = default;

std::vector<std::string> Checkpoint::Names() const {
  std::vector<std::string> names;
  names.reserve(state_->tensors.size());
  for (const auto& tensor : state_->tensors) names.push_back(tensor.first);
  return names;
}

bool Checkpoint::Contains(absl::string_view name) const {
  return state_->tensors.count(std::string{name}) != 0;
}

absl::StatusOr<StoredTensor> Checkpoint::Find(absl::string_view name) const {
  REPRISE_ASSIGN_OR_RETURN(const TensorEntry* entry, state_->FindEntry(name));
  const ElementType* type = FindElementType(entry->type);
  if (type == nullptr || !type->dtype.has_value()) {
    return Error(Code::kUnsupported, state_->files[entry->file].path(), ": tensor ", Quoted(name),
                 " has type ", Quoted(entry->type), "; use a checkpoint in F32, F16 or BF16");
  }
  return StoredTensor{entry->name, *type->dtype, entry->shape, entry->bytes};
}

absl::StatusOr<std::vector<int32_t>> Checkpoint::ReadIndices(absl::string_view name,
                                                             int64_t count) const {
  REPRISE_ASSIGN_OR_RETURN(const TensorEntry* entry, state_->FindEntry(name));
  const bool wide = entry->type == "I64";
  if ((!wide && entry->type != "I32") || entry->shape != std::vector{count}) {
    return Error(Code::kBadFile, "tensor ", Quoted(name), " is ", DescribeJson(entry->shape),
                 " of ", Quoted(entry->type), ", but must be [", count,
                 "] of I32 or I64; check that config.json and the weights are from the same model");
  }
  std::vector<int32_t> words(entry->bytes / sizeof(int32_t));
  REPRISE_RETURN_IF_ERROR(
      state_->files[entry->file].ReadAt(entry->offset, entry->bytes, words.data()));
  for (int64_t i = 0; wide && i < count; ++i) {
    if (words[2 * i] < 0 || words[2 * i + 1] != 0) {
      return Error(Code::kBadFile, "element ", i, " of tensor ", Quoted(name),
                   " is not an index; download the file again");
    }
    words[i] = words[2 * i];
  }
  words.resize(count);
  return words;
}

absl::Status Checkpoint::Read(const StoredTensor& tensor, size_t offset, size_t bytes,
                              void* out) const {
  REPRISE_ASSIGN_OR_RETURN(const TensorEntry* entry, state_->FindEntry(tensor.name));
  if (offset > entry->bytes || bytes > entry->bytes - offset) {
    return Error(Code::kInvalidArgument, bytes, " bytes at offset ", offset, " are outside tensor ",
                 Quoted(tensor.name), ", which has ", entry->bytes);
  }
  return state_->files[entry->file].ReadAt(entry->offset + offset, bytes, out);
}

absl::Status Checkpoint::ReadRuns(const StoredTensor& tensor, size_t offset, const Runs& runs,
                                  void* out) const {
  if (runs.bytes == runs.stride) return Read(tensor, offset, runs.count * runs.bytes, out);
  // One more call to read costs about as much as reading this much more.
  constexpr size_t kBytesWorthSkipping = 2048;
  const size_t at_once =
      runs.stride - runs.bytes < kBytesWorthSkipping ? (size_t{1} << 18) / runs.stride + 1 : 1;
  std::string span;
  for (size_t first = 0; first < runs.count; first += at_once) {
    const size_t count = std::min(at_once, runs.count - first);
    span.resize((count - 1) * runs.stride + runs.bytes);
    REPRISE_RETURN_IF_ERROR(Read(tensor, offset + first * runs.stride, span.size(), span.data()));
    for (size_t run = 0; run < count; ++run) {
      span.copy(static_cast<char*>(out) + (first + run) * runs.bytes, runs.bytes,
                run * runs.stride);
    }
  }
  return absl::OkStatus();
}

bool HasWeights(const std::string& folder) {
  return PathExists(folder + "/" + kWeightsFile) || PathExists(folder + "/" + kWeightsIndexFile);
}

absl::StatusOr<std::vector<std::string>> ReadShardNames(const std::string& index_path) {
  REPRISE_ASSIGN_OR_RETURN(const WeightMap map, ReadWeightMap(index_path));
  return ShardsOf(map);
}

}  // namespace reprise::decode
