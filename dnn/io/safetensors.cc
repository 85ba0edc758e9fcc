#include "dnn/io/safetensors.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "absl/strings/ascii.h"
#include "dnn/graph/builder.h"
#include "dnn/graph/strides.h"
#include "dnn/io/limits.h"
#include "nlohmann/json.hpp"
#include "support/math.h"
#include "support/status.h"

namespace sednn {
namespace {

using Json = nlohmann::json;

// The file starts with the length of its JSON header, little-endian.
using HeaderSize = uint64_t;

// Where the format's name for a type is not ours in capitals.
constexpr std::pair<std::string_view, DType> kNames[] = {{"F8_E4M3", kF8E4M3},
                                                         {"F8_E5M2", kF8E5M2},
                                                         {"F8_E8M0", kF8E8M0},
                                                         {"F4", kF4E2M1}};

absl::StatusOr<DType> ParseName(std::string_view name) {
  for (const auto& [theirs, dtype] : kNames) {
    if (name == theirs) return dtype;
  }
  return ParseDType(name);
}

// The integers that graphs have no type for.
template <typename Stored>
std::optional<Tensor> Widened(const Dims& dims, std::string_view bytes) {
  if (!TensorType{kI64, dims}.Validate().ok() ||
      bytes.size() != Product(dims) * sizeof(Stored))
    return std::nullopt;
  Dims values(Product(dims));
  for (size_t i = 0; i < values.size(); ++i) {
    Stored value;
    std::memcpy(&value, &bytes[i * sizeof(value)], sizeof(value));
    if (!std::in_range<int64_t>(value)) return std::nullopt;
    values[i] = static_cast<int64_t>(value);
  }
  return Tensor({{kI64, dims}, RowMajorStrides(dims), values.data()}, kI64);
}

std::string FormatName(DType dtype) {
  for (const auto& [theirs, ours] : kNames) {
    if (dtype == ours) return std::string(theirs);
  }
  return absl::AsciiStrToUpper(NameOf(dtype));
}

// Most readers know no packed type.
DType Unpacked(DType dtype) {
  return IsFloat(dtype) ? kF16 : IsInteger(dtype) ? kI8 : kBool;
}

std::optional<Dims> Counts(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  Dims counts;
  for (const Json& item : *list) {
    if (!item.is_number_unsigned() || item.get<int64_t>() < 0) return {};
    counts.push_back(item.get<int64_t>());
  }
  return counts;
}

}  // namespace

bool LooksLikeSafetensors(std::string_view start) {
  return start.size() > sizeof(HeaderSize) && start[sizeof(HeaderSize)] == '{';
}

absl::StatusOr<Safetensors> Safetensors::Parse(std::string contents) {
  HeaderSize header_size = 0;
  if (!LooksLikeSafetensors(contents)) {
    return Invalid("it is cut short, or not a safetensors file");
  }
  std::memcpy(&header_size, contents.data(), sizeof(header_size));
  if (header_size > kMaxSafetensorsHeaderBytes) {
    return Invalid("its header is past the limit of %d bytes",
                   kMaxSafetensorsHeaderBytes);
  }
  if (header_size > contents.size() - sizeof(header_size)) {
    return Invalid("it is cut short: it has %d bytes, and its header alone %d",
                   contents.size(), header_size);
  }
  const Json header = Json::parse(
      std::string_view(contents).substr(sizeof(header_size), header_size),
      nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) return Invalid("its header is not valid JSON");

  Safetensors file;
  const size_t start = sizeof(header_size) + header_size;
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") continue;
    const std::optional<Dims> dims = Counts(entry, "shape");
    const std::optional<Dims> range = Counts(entry, "data_offsets");
    if (!dims || !range || range->size() != 2 || (*range)[0] > (*range)[1] ||
        !entry.contains("dtype") || !entry["dtype"].is_string()) {
      return Invalid("%s needs a dtype, a shape and two ascending data_offsets",
                     Describe("tensor", name));
    }
    const size_t first = start + (*range)[0];
    const size_t last = start + (*range)[1];
    if (last > contents.size()) {
      return Invalid("it is cut short: %s ends at byte %d, and the file at %d",
                     Describe("tensor", name), last, contents.size());
    }
    file.entries_[name] = {entry["dtype"], *dims, first, last - first};
  }
  file.contents_ = std::move(contents);
  return file;
}

absl::StatusOr<Tensor> Safetensors::Read(const Port& port) const {
  const std::string where = Describe("tensor", port.name);
  const auto found = entries_.find(port.name);
  if (found == entries_.end()) return Invalid("%s is missing", where);
  const Entry& entry = found->second;
  std::string_view bytes =
      std::string_view(contents_).substr(entry.offset, entry.size);
  const auto widen = entry.dtype == "I16"   ? Widened<int16_t>
                     : entry.dtype == "U16" ? Widened<uint16_t>
                     : entry.dtype == "U32" ? Widened<uint32_t>
                     : entry.dtype == "U64" ? Widened<uint64_t>
                                            : nullptr;
  const std::optional<Tensor> wide =
      widen != nullptr ? widen(entry.dims, bytes) : std::nullopt;
  if (widen != nullptr && !wide)
    return Invalid("%s does not hold %s%s that fit i64", where, entry.dtype,
                   ToString(entry.dims));
  if (wide)
    bytes = {reinterpret_cast<const char*>(wide->bytes().data()),
             wide->bytes().size()};
  ASSIGN_OR_RETURN(const DType dtype,
                   WithContext(where, ParseName(wide ? "I64" : entry.dtype)));
  const TensorType type{dtype, entry.dims};
  if (type.dims != port.type.dims ||
      IsFloat(dtype) != IsFloat(port.type.dtype)) {
    return Invalid("%s is %v, but the graph declares %v", where, type,
                   port.type);
  }
  if (bytes.size() != type.bytes()) {
    return Invalid("%s has %d bytes, but %v takes %d", where, entry.size, type,
                   type.bytes());
  }
  const TensorView stored = {type, RowMajorStrides(type.dims),
                             const_cast<char*>(bytes.data())};
  Tensor tensor(stored, port.type.dtype);
  if (!IsFloat(dtype) &&
      !std::ranges::equal(Tensor(tensor.view(), kI64).bytes(),
                          Tensor(stored, kI64).bytes())) {
    return Invalid("%s holds a value that does not fit %v", where,
                   port.type.dtype);
  }
  return tensor;
}

std::string ToSafetensors(std::map<std::string, Tensor> tensors) {
  for (auto& [name, tensor] : tensors) {
    const DType dtype = tensor.type().dtype;
    if (IsPacked(dtype)) tensor = Tensor(tensor.view(), Unpacked(dtype));
  }
  // Widest elements first: the format allows no gaps, and this aligns them all.
  std::vector<const std::pair<const std::string, Tensor>*> order;
  order.reserve(tensors.size());
  for (const auto& named : tensors) order.push_back(&named);
  std::ranges::stable_sort(order, std::greater(), [](const auto* named) {
    return ByteWidth(named->second.type().dtype);
  });

  Json header = Json::object();
  int64_t offset = 0;
  for (const auto* named : order) {
    const TensorType& type = named->second.type();
    header[named->first] = {{"dtype", FormatName(type.dtype)},
                            {"shape", type.dims},
                            {"data_offsets", {offset, offset + type.bytes()}}};
    offset += type.bytes();
  }
  std::string json = header.dump();
  json.resize(RoundUp(std::ssize(json), sizeof(HeaderSize)), ' ');
  const HeaderSize size = json.size();

  std::string contents(reinterpret_cast<const char*>(&size), sizeof(size));
  contents += json;
  for (const auto* named : order) {
    const absl::Span<const std::byte> bytes = named->second.bytes();
    contents.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  }
  return contents;
}

}  // namespace sednn
