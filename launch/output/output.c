#include "launch/output/output.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <xxhash.h>

#include "base/json.h"
#include "launch/output/guard.h"
#include "launch/output/workshop.h"
#include "launch/parquet/parquet.h"

enum { DEFAULT_PART_ROWS = 1000000 };

static const char *const format_names[] = {[BD_NPY] = "npy", [BD_JSONL] = "jsonl", [BD_PARQUET] = "parquet"};

const char *bd_format_name(bd_format format) { return format_names[format]; }

void bd_counts_add(bd_counts *total, const bd_counts *more) {
  total->rows += more->rows;
  total->tokens += more->tokens;
  total->truncated += more->truncated;
  total->blank += more->blank;
  total->skipped += more->skipped;
}

void bd_counts_append(bd_buffer *json, const bd_counts *c) {
  bd_buffer_printf(json,
                   "\"rows\":%" PRId64 ",\"tokens\":%" PRId64 ",\"truncated\":%" PRId64 ",\"blank\":%" PRId64
                   ",\"skipped\":%" PRId64,
                   c->rows, c->tokens, c->truncated, c->blank, c->skipped);
}

static int format_named(const char *name) {
  for (size_t format = 0; name && format < BD_COUNT(format_names); format++)
    if (strcasecmp(name, format_names[format]) == 0) return (int)format;
  return -1;
}

static bd_status choose_format(const bd_options *options, bd_output *out) {
  const char *dot = strrchr(bd_base_name(out->path), '.');
  const int asked = format_named(options->format), named = out->kind == BD_TO_FILE && dot ? format_named(dot + 1) : -1;
  if (asked >= 0 && named >= 0 && asked != named)
    return bd_fail(BD_ERR_USAGE, "--format %s contradicts the name %s", options->format, out->path);
  if (asked < 0 && named < 0 && out->kind == BD_TO_FILE)
    return bd_fail(BD_ERR_USAGE, "--output %s: end it with .npy, .jsonl, .parquet or /, or give --format", out->path);
  const bd_format usual = options->command == BD_EMBED && out->kind == BD_TO_FOLDER ? BD_NPY : BD_JSONL;
  out->format = asked >= 0 ? (bd_format)asked : named >= 0 ? (bd_format)named : usual;
  if (out->format != BD_JSONL && out->kind == BD_TO_STREAM)
    return bd_fail(BD_ERR_USAGE, "%s needs a regular file as --output", format_names[out->format]);
  if (out->format == BD_NPY && options->command != BD_EMBED)
    return bd_fail(BD_ERR_USAGE, "%s writes .jsonl or .parquet, not .npy", bd_command_name(options->command));
  if (out->format == BD_JSONL && out->dtype != BD_F32)
    return bd_fail(BD_ERR_USAGE, "--output-dtype fp16 needs a .npy or .parquet output");
  return BD_OK;
}

bd_status bd_output_choose(bd_arena *arena, const bd_options *options, bool launched, bd_output *out) {
  if (!options->output && launched && options->inputs.count)
    return bd_fail(BD_ERR_USAGE,
                   "under a launcher, --input needs --output, because mpirun exits 0 when its standard "
                   "output fails; --output - accepts that risk");
  const char *path = options->output ? options->output : "-";
  size_t size = strlen(path);
  struct stat info;
  const bool exists = stat(path, &info) == 0;
  *out =
      (bd_output){.overwrite = options->overwrite, .dtype = bd_chose(options->output_dtype, "fp16") ? BD_F16 : BD_F32};
  /* /dev/stdout may lead to a regular file, which the shell has already opened. */
  const bool is_descriptor = strncmp(path, "/dev/std", 8) == 0 || strncmp(path, "/dev/fd/", 8) == 0;
  if (exists && (!S_ISREG(info.st_mode) || is_descriptor)) out->kind = BD_TO_STREAM;
  if (path[size - 1] == '/' || (exists && S_ISDIR(info.st_mode))) out->kind = BD_TO_FOLDER;
  if (strcmp(path, "-") == 0) out->kind = BD_TO_STREAM;
  while (size > 1 && path[size - 1] == '/') size--;
  BD_CHECK(bd_arena_printf(arena, &out->path, "%.*s", (int)size, path));

  if (out->kind != BD_TO_FOLDER && (options->shard || options->part_rows))
    return bd_fail(BD_ERR_USAGE, "%s needs a folder/ as --output", options->shard ? "--shard" : "--part-rows");
  out->part_rows = out->kind != BD_TO_FOLDER ? INT64_MAX : options->part_rows ? options->part_rows : DEFAULT_PART_ROWS;
  BD_CHECK(choose_format(options, out));
  if (out->kind != BD_TO_FILE) return BD_OK;
  bd_path file;
  BD_CHECK(bd_follow_links(file, out->path));
  return bd_arena_printf(arena, &out->path, "%s", file);
}

bd_status bd_output_check(const bd_output *output) {
  const bd_parquet_module *parquet;
  if (output->format == BD_PARQUET) BD_CHECK(bd_parquet_find(&parquet));
  if (output->kind == BD_TO_FOLDER) return bd_make_folders(output->path);
  if (output->kind == BD_TO_STREAM) return bd_check_not_input(output, output->path);
  BD_CHECK(bd_check_files(output, output->path, bd_check_writable));
  return bd_workshop_has(output, output->path, BD_MOVES) ? BD_OK : bd_check_files(output, output->path, bd_may_create);
}

const char *bd_visible_prefix(const char *name) { return *name == '_' || *name == '.' ? "input" : ""; }

bd_status bd_role_path(bd_path path, const bd_output *output, const char *main_file, bd_role role) {
  static const char *const endings[BD_ROLES] = {"", ".ids.jsonl", ".errors.jsonl"};
  *path = '\0';
  if (role == BD_IDS_FILE && output->format != BD_NPY) return BD_OK;
  const bool in_folder = output->kind == BD_TO_FOLDER;
  const char *name = bd_base_name(main_file), *mark = in_folder && role == BD_ERRORS_FILE ? "_" : "";
  return bd_path_printf(path, "%.*s%s%s%s%s", (int)(name - main_file), main_file, mark,
                        in_folder ? bd_visible_prefix(name) : "", name, endings[role]);
}

bd_status bd_hash_identity(const char *identity, uint64_t *hash) {
  bd_arena arena = {0};
  const bd_json *settings;
  const bd_status status = bd_json_parse(&arena, (bd_text){identity, strlen(identity)}, &settings);
  *hash = 0;
  BD_JSON_EACH (setting, status == BD_OK ? settings : NULL)
    *hash += XXH3_64bits_withSeed(setting->source.data, setting->source.size,
                                  XXH3_64bits(setting->key.data, setting->key.size));
  bd_arena_free(&arena);
  return status;
}

static bd_status same_setting(const bd_json *stored, const bd_json *present, const char *key) {
  const bd_json *a = bd_json_member(stored, key), *b = bd_json_member(present, key);
  const bd_text unset = {"unset", 5}, was = a ? a->source : unset, is = b ? b->source : unset;
  if (was.size == is.size && memcmp(was.data, is.data, is.size) == 0) return BD_OK;
  return bd_fail(BD_ERR_USAGE, "%s was %.*s and is now %.*s", key, (int)was.size, was.data, (int)is.size, is.data);
}

bd_status bd_same_identity(bd_text stored_text, const char *identity) {
  bd_status status = BD_OK;
  bd_arena arena = {0};
  const bd_json *stored, *present;
  BD_TRY(bd_json_parse(&arena, stored_text, &stored));
  BD_TRY(bd_json_parse(&arena, (bd_text){identity, strlen(identity)}, &present));
  BD_JSON_EACH (setting, present) BD_TRY(same_setting(stored, present, setting->key.data));
  BD_JSON_EACH (setting, stored) BD_TRY(same_setting(stored, present, setting->key.data ? setting->key.data : ""));
done:
  bd_arena_free(&arena);
  return status;
}
