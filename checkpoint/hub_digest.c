#include "checkpoint/hub_digest.h"

#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"

enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64, BLOCK_BYTES = 1 << 16 };

bool bd_etag_is_digest(const char *etag) {
  const size_t digits = strspn(etag, "0123456789abcdef");
  return !etag[digits] && (digits == SHA1_DIGITS || digits == SHA256_DIGITS);
}

typedef struct {
  const char *path;
  int descriptor;
  int64_t size;
} open_file;

/* Whether `header` and then the file have this digest. */
static bd_status compare(const EVP_MD *kind, const char *header, size_t header_size, const open_file *file,
                         const char *etag, bool *matches) {
  bd_status status = BD_OK;
  unsigned char block[BLOCK_BYTES];
  unsigned digest_size;
  EVP_MD_CTX *context = EVP_MD_CTX_new();
  bool works = context && EVP_DigestInit_ex(context, kind, NULL) && EVP_DigestUpdate(context, header, header_size);
  for (int64_t offset = 0; works && offset < file->size; offset += BLOCK_BYTES) {
    const size_t bytes = bd_min(BLOCK_BYTES, file->size - offset);
    BD_TRY(bd_read_at(file->descriptor, file->path, block, bytes, offset));
    works = EVP_DigestUpdate(context, block, bytes);
  }
  if (!works || !EVP_DigestFinal_ex(context, block, &digest_size)) {
    status = bd_fail(BD_ERR_IO, "OpenSSL cannot hash %s", file->path);
    goto done;
  }
  char digits[2 * EVP_MAX_MD_SIZE + 1] = "";
  for (size_t i = 0; i < digest_size; i++) snprintf(digits + 2 * i, sizeof "ff", "%02x", block[i]);
  *matches = strcmp(digits, etag) == 0;
done:
  EVP_MD_CTX_free(context);
  return status;
}

static bd_status compare_by_length(const open_file *file, const char *etag, bool *matches) {
  if (strlen(etag) == SHA256_DIGITS) return compare(EVP_sha256(), "", 0, file, etag, matches);
  char git_header[32];
  const int size = snprintf(git_header, sizeof git_header, "blob %" PRId64, file->size);
  BD_CHECK(compare(EVP_sha1(), git_header, size + 1, file, etag, matches));
  /* A mirror may state the SHA-1 of the bytes alone. */
  return *matches ? BD_OK : compare(EVP_sha1(), "", 0, file, etag, matches);
}

bd_status bd_file_matches_etag(const char *path, const char *etag, bool *matches) {
  *matches = true;
  if (!bd_etag_is_digest(etag)) return BD_OK;
  const int descriptor = open(path, O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return bd_fail_on("open", path);
  struct stat info;
  const bd_status status = fstat(descriptor, &info)
                               ? bd_fail_on("read", path)
                               : compare_by_length(&(open_file){path, descriptor, info.st_size}, etag, matches);
  close(descriptor);
  return status;
}
