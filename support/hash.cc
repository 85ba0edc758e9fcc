#include "support/hash.h"

#include "absl/strings/strip.h"
#include "support/status.h"

#define XXH_INLINE_ALL
#include "xxhash.h"

namespace sednn {

std::string StableHash(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return absl::StrFormat("%016x%016x", hash.high64, hash.low64);
}

std::string Seal(std::string_view magic, std::string_view payload) {
  return absl::StrCat(magic, StableHash(payload), payload);
}

absl::StatusOr<std::string_view> Unseal(std::string_view magic,
                                        std::string_view sealed) {
  if (!absl::ConsumePrefix(&sealed, magic)) {
    return Invalid("it is another kind of file");
  }
  if (sealed.size() < kHashSize ||
      !sealed.starts_with(StableHash(sealed.substr(kHashSize)))) {
    return Invalid("it is damaged or cut short: its checksum does not match");
  }
  return sealed.substr(kHashSize);
}

}  // namespace sednn
