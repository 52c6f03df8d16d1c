#include "base/cache.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/buffer.h"

bd_status bd_cache_path(bd_path path, const char *kind, const void *key, size_t key_bytes) {
  const char *caches = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
  const uint64_t name = XXH3_64bits(key, key_bytes);
  if (caches && *caches == '/') return bd_path_printf(path, "%s/bert_dist/%s/%016" PRIx64, caches, kind, name);
  if (home && *home) return bd_path_printf(path, "%s/.cache/bert_dist/%s/%016" PRIx64, home, kind, name);
  return bd_fail(BD_ERR_IO, "neither XDG_CACHE_HOME nor HOME is set");
}

bool bd_cache_read(const char *path, void *value, size_t bytes) {
  bd_arena arena = {0};
  bd_text text;
  bool sound = bd_file_read(&arena, path, &text) == BD_OK && text.size == bytes + sizeof(uint64_t);
  sound = sound && memcmp(text.data + bytes, &(uint64_t){XXH3_64bits(text.data, bytes)}, sizeof(uint64_t)) == 0;
  if (sound) memcpy(value, text.data, bytes);
  bd_arena_free(&arena);
  return sound;
}

static bd_status write_draft(const char *path, const void *value, size_t bytes) {
  bd_buffer record = {0};
  bd_buffer_append(&record, value, bytes);
  bd_buffer_append(&record, &(uint64_t){XXH3_64bits(value, bytes)}, sizeof(uint64_t));
  bd_status status = bd_buffer_status(&record);
  if (status == BD_OK) status = bd_file_replace(path, (bd_text){record.data, record.size});
  bd_buffer_free(&record);
  return status;
}

bd_status bd_cache_keep(const char *path, void *value, size_t bytes) {
  bd_path folder, draft;
  BD_CHECK(bd_path_printf(folder, "%.*s", (int)(bd_base_name(path) - path - 1), path));
  BD_CHECK(bd_make_folders(folder));
  BD_CHECK(bd_unique_path(draft, path));
  BD_CHECK(write_draft(draft, value, bytes));
  const bool settled = link(draft, path) == 0 || bd_cache_read(path, value, bytes);
  /* What lies there is damaged, or the file system has no links. */
  const bd_status status = settled || rename(draft, path) == 0 ? BD_OK : bd_fail_on("write", path);
  unlink(draft);
  return status;
}
