#include "dnn/io/safetensors.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <tuple>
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

// Finds a name that the header has twice. Parsing would keep only the last.
struct RepeatFinder : Json::json_sax_t {
  bool key(std::string& name) override {
    if (depth == 1 && !names.insert(name).second) repeated = name;
    return !repeated;
  }
  bool start_object(size_t) override { return ++depth > 0; }
  bool end_object() override { return --depth >= 0; }

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(int64_t) override { return true; }
  bool number_unsigned(uint64_t) override { return true; }
  bool number_float(double, const std::string&) override { return true; }
  bool string(std::string&) override { return true; }
  bool binary(Json::binary_t&) override { return true; }
  bool start_array(size_t) override { return true; }
  bool end_array() override { return true; }
  bool parse_error(size_t, const std::string&,
                   const Json::exception&) override {
    return false;
  }

  int depth = 0;
  std::set<std::string> names;
  std::optional<std::string> repeated;
};

// `bytes` hold a tensor of `dims`, whose type the format calls `stored_as`.
absl::StatusOr<Tensor> Decode(std::string_view bytes,
                              const std::string& stored_as, const Dims& dims,
                              const Port& port) {
  const std::string where = Describe("tensor", port.name);
  const auto widen = stored_as == "I16"   ? Widened<int16_t>
                     : stored_as == "U16" ? Widened<uint16_t>
                     : stored_as == "U32" ? Widened<uint32_t>
                     : stored_as == "U64" ? Widened<uint64_t>
                                          : nullptr;
  const std::optional<Tensor> wide =
      widen != nullptr ? widen(dims, bytes) : std::nullopt;
  if (widen != nullptr && !wide)
    return Invalid("%s does not hold %s%s that fit i64", where, stored_as,
                   ToString(dims));
  if (wide)
    bytes = {reinterpret_cast<const char*>(wide->bytes().data()),
             wide->bytes().size()};
  ASSIGN_OR_RETURN(const DType dtype,
                   WithContext(where, ParseName(wide ? "I64" : stored_as)));
  const TensorType type{dtype, dims};
  if (type.dims != port.type.dims ||
      IsFloat(dtype) != IsFloat(port.type.dtype)) {
    return Invalid("%s is %v, but the graph declares %v", where, type,
                   port.type);
  }
  if (bytes.size() != type.bytes()) {
    return Invalid("%s has %d bytes, but %v takes %d", where, bytes.size(),
                   type, type.bytes());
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

}  // namespace

bool LooksLikeSafetensors(std::string_view start) {
  // No header has 4 GiB, and text has no such run of zeros.
  return start.size() > sizeof(HeaderSize) &&
         start.substr(4, 4) == std::string_view("\0\0\0\0", 4) &&
         (start[sizeof(HeaderSize)] == '{' ||
          absl::ascii_isspace(start[sizeof(HeaderSize)]));
}

absl::StatusOr<Safetensors> Safetensors::Parse(MappedFile file) {
  HeaderSize header_size = 0;
  RETURN_IF_ERROR(file.View(
      0, std::min(file.size(), sizeof(header_size) + 1),
      [&](std::string_view start) {
        if (!LooksLikeSafetensors(start))
          return Invalid("it is cut short, or not a safetensors file");
        std::memcpy(&header_size, start.data(), sizeof(header_size));
        return absl::OkStatus();
      }));
  if (header_size > kMaxSafetensorsHeaderBytes) {
    return Invalid("its header is past the limit of %d bytes",
                   kMaxSafetensorsHeaderBytes);
  }
  if (header_size > file.size() - sizeof(header_size)) {
    return Invalid("it is cut short: it has %d bytes, and its header alone %d",
                   file.size(), header_size);
  }
  Safetensors parsed;
  RETURN_IF_ERROR(file.View(
      sizeof(header_size), header_size,
      [&](std::string_view text) { return parsed.ReadHeader(text); }));
  parsed.file_ = std::move(file);
  RETURN_IF_ERROR(parsed.CheckRanges(sizeof(header_size) + header_size));
  return parsed;
}

absl::Status Safetensors::ReadHeader(std::string_view text) {
  const Json header = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) return Invalid("its header is not valid JSON");
  RepeatFinder finder;
  Json::sax_parse(text, &finder);
  if (finder.repeated)
    return Invalid("%s is listed twice", Describe("tensor", *finder.repeated));

  const size_t start = sizeof(HeaderSize) + text.size();
  for (const auto& [name, entry] : header.items()) {
    if (name == "__metadata__") {
      for (const auto& [key, value] : entry.items()) {
        if (value.is_string()) metadata_[key] = value.get<std::string>();
      }
      continue;
    }
    const std::optional<Dims> dims = Counts(entry, "shape");
    const std::optional<Dims> range = Counts(entry, "data_offsets");
    if (!dims || !range || range->size() != 2 || (*range)[0] > (*range)[1] ||
        !entry.contains("dtype") || !entry["dtype"].is_string()) {
      return Invalid("%s needs a dtype, a shape and two ascending data_offsets",
                     Describe("tensor", name));
    }
    entries_[name] = {entry["dtype"], *dims, start + (*range)[0],
                      static_cast<size_t>((*range)[1] - (*range)[0])};
  }
  return absl::OkStatus();
}

absl::Status Safetensors::CheckRanges(size_t start) const {
  std::vector<std::tuple<size_t, size_t, std::string_view>> ranges;
  ranges.reserve(entries_.size());
  for (const auto& [name, entry] : entries_)
    ranges.emplace_back(entry.offset, entry.offset + entry.size, name);
  std::ranges::sort(ranges);
  for (const auto& [first, last, name] : ranges) {
    if (last > file_.size()) {
      return Invalid("it is cut short: %s ends at byte %d, and the file at %d",
                     Describe("tensor", name), last, file_.size());
    }
    if (first != start) {
      return Invalid("%s %s", Describe("tensor", name),
                     first < start ? "overlaps another" : "follows a gap");
    }
    start = last;
  }
  if (start == file_.size()) return absl::OkStatus();
  return Invalid("it has %d bytes after its last tensor", file_.size() - start);
}

std::vector<std::string> Safetensors::names() const {
  std::vector<std::string> names;
  names.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) names.push_back(name);
  return names;
}

const Dims* Safetensors::DimsOf(const std::string& name) const {
  const auto found = entries_.find(name);
  return found == entries_.end() ? nullptr : &found->second.dims;
}

absl::StatusOr<Tensor> Safetensors::Read(const Port& port) const {
  const auto found = entries_.find(port.name);
  if (found == entries_.end())
    return Invalid("%s is missing", Describe("tensor", port.name));
  const Entry& entry = found->second;
  absl::StatusOr<Tensor> tensor;
  RETURN_IF_ERROR(
      file_.View(entry.offset, entry.size, [&](std::string_view bytes) {
        tensor = Decode(bytes, entry.dtype, entry.dims, port);
        return tensor.status();
      }));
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
