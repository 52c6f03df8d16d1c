#include "kernels/paths.h"

#include <stdlib.h>
#include <string.h>

static const char *const names[BD_GPU_PATHS] = {
    [BD_PATH_TUNED_ALGORITHMS] = "tuned-algorithms", [BD_PATH_GRAPHS] = "graphs",
    [BD_PATH_DEPENDENT_LAUNCH] = "dependent-launch", [BD_PATH_DOUBLE_BUFFERS] = "double-buffers",
    [BD_PATH_HOPPER_GEMM] = "hopper-gemm",           [BD_PATH_DEFERRED_NORMS] = "deferred-norms",
    [BD_PATH_TILE_128X192] = "tile-128x192",         [BD_PATH_TILE_192X128] = "tile-192x128",
    [BD_PATH_TILE_128X128] = "tile-128x128",         [BD_PATH_TILE_64X128] = "tile-64x128",
    [BD_PATH_COPY_STREAMS] = "copy-streams"};

static const bd_path_set every_path = BD_ONLY(BD_GPU_PATHS) - 1;

const char *bd_gpu_path_name(bd_gpu_path path) { return names[path]; }

void bd_describe_paths(bd_buffer *out, bd_path_set paths, const char *quote, const char *separator) {
  const char *before = "";
  for (bd_gpu_path path = 0; path < BD_GPU_PATHS; path++) {
    if (!(paths & BD_ONLY(path))) continue;
    bd_buffer_printf(out, "%s%s%s%s", before, quote, names[path], quote);
    before = separator;
  }
}

bd_path_set bd_path_with_needs(bd_gpu_path path) {
  return BD_ONLY(path) | (BD_ONLY(path) & BD_HOPPER_PATHS ? BD_ONLY(BD_PATH_HOPPER_GEMM) : 0);
}

static bool is_word(bd_text word, const char *name) {
  return strlen(name) == word.size && memcmp(word.data, name, word.size) == 0;
}

static bd_status apply_word(bd_text word, bd_path_override *named) {
  const bool forbids = word.size && word.data[0] == '-';
  const bd_text name = {word.data + forbids, word.size - forbids};
  for (bd_gpu_path path = 0; path < BD_GPU_PATHS; path++) {
    if (!is_word(name, names[path])) continue;
    if (forbids) named->forbidden |= path == BD_PATH_HOPPER_GEMM ? BD_HOPPER_PATHS : BD_ONLY(path);
    if (!forbids) named->forced |= bd_path_with_needs(path);
    return BD_OK;
  }
  bd_set_error("BERT_DIST_PATHS has \"%.*s\", but takes all, none and, with or without a minus:", (int)word.size,
               word.data);
  for (bd_gpu_path path = 0; path < BD_GPU_PATHS; path++) bd_set_error("%s %s", bd_error(), names[path]);
  return BD_ERR_USAGE;
}

bd_status bd_read_path_override(bd_path_override *out) {
  *out = (bd_path_override){0};
  bool all = false, none = false;
  const char *list = getenv("BERT_DIST_PATHS");
  while (list && *list) {
    const bd_text word = {list, strcspn(list, ",")};
    if (is_word(word, "all"))
      all = true;
    else if (is_word(word, "none"))
      none = true;
    else
      BD_CHECK(apply_word(word, out));
    list += word.size + (list[word.size] == ',');
  }
  if ((all && none) || (out->forced & out->forbidden))
    return bd_fail(BD_ERR_USAGE, "BERT_DIST_PATHS both forces and forbids a path, or one that it builds on");
  if (__builtin_popcount(out->forced & BD_TILE_PATHS) > 1)
    return bd_fail(BD_ERR_USAGE, "BERT_DIST_PATHS forces more than one tile");
  if (all) out->forced |= every_path & ~BD_TILE_PATHS & ~out->forbidden;
  if (all || none) out->forbidden = every_path & ~out->forced;
  if (out->forced & BD_TILE_PATHS) out->forbidden |= BD_TILE_PATHS & ~out->forced;
  return BD_OK;
}
