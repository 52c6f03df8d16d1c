/* Which input gets which names. */
#include "launch/output/folder.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

bd_status bd_folder_target(bd_path path, const bd_output *output, const bd_source *source) {
  return bd_path_printf(path, "%s/%.*s.%s", output->path, (int)bd_source_stem(source->name), source->name,
                        bd_format_name(output->format));
}

bd_status bd_folder_receipt(bd_arena *arena, const bd_output *output, const bd_source *source, bd_receipt *out) {
  const bd_format formats[] = {output->format, BD_NPY, BD_JSONL, BD_PARQUET};
  *out = (bd_receipt){0};
  for (size_t i = 0; i < BD_COUNT(formats) && !out->json; i++) {
    bd_path target, path;
    BD_CHECK(bd_folder_target(target, &(bd_output){.path = output->path, .format = formats[i]}, source));
    BD_CHECK(bd_receipt_path(path, target));
    BD_CHECK(bd_receipt_read(arena, output, path, out));
  }
  return BD_OK;
}

static int by_stem(const void *left, const void *right) {
  const char *a = ((const bd_source *)left)->name, *b = ((const bd_source *)right)->name;
  const size_t a_size = bd_source_stem(a), b_size = bd_source_stem(b);
  return a_size != b_size ? (a_size < b_size ? -1 : 1) : memcmp(a, b, a_size);
}

static bd_status visible_name(bd_path path, const char *name) {
  const char *file = bd_base_name(name);
  return bd_path_printf(path, "%.*s%s%s", (int)(file - name), name, bd_visible_prefix(file), file);
}

const bd_source *bd_source_like(const bd_folder_job *folder, const char *name) {
  bd_path visible;
  if (visible_name(visible, name) != BD_OK) return NULL;
  return bsearch(&(bd_source){.name = visible}, folder->by_stem, folder->count, sizeof(bd_source), by_stem);
}

static bd_status check_name(const bd_source *source) {
  if (strlen(bd_base_name(source->name)) + strlen("_.part-00000.parquet.errors.jsonl") > NAME_MAX)
    return bd_fail(BD_ERR_USAGE, "the name of %s is too long to make its outputs' names from", source->path);
  bd_arena arena = {0};
  bd_buffer quoted = {0};
  const bd_json *name;
  bd_json_append_string(&quoted, (bd_text){source->name, strlen(source->name)});
  const bd_status status =
      quoted.failed ? bd_buffer_status(&quoted) : bd_json_parse(&arena, (bd_text){quoted.data, quoted.size}, &name);
  bd_buffer_free(&quoted);
  bd_arena_free(&arena);
  return status == BD_OK ? BD_OK : bd_fail(status, "a manifest cannot hold the name %s: %s", source->path, bd_error());
}

static bd_status check_not_nested(const bd_output *output, const bd_source *source) {
  for (const char *slash = source->name; (slash = strchr(slash, '/')); slash++) {
    bd_path identity;
    const int size = (int)(slash - source->name);
    BD_CHECK(bd_path_printf(identity, "%s/%.*s/" BD_FOLDER_IDENTITY, output->path, size, source->name));
    if (bd_file_exists(identity))
      return bd_fail(BD_ERR_USAGE, "the output of %s would lie in %s/%.*s, which is another job's output folder",
                     source->path, output->path, size, source->name);
  }
  return BD_OK;
}

/* The source that may give one of its parts the name of this one's output, or NULL. */
static const bd_source *owner_of_part(const bd_folder_job *folder, const bd_source *source) {
  const char *name = source->name, *dot = memrchr(name, '.', bd_source_stem(name));
  bd_path ending, whole;
  const bool is_like_a_part = dot &&
                              bd_path_printf(ending, "%.*s", (int)(name + bd_source_stem(name) - dot), dot) == BD_OK &&
                              fnmatch(".part-[0-9][0-9][0-9][0-9]+([0-9])", ending, FNM_EXTMATCH) == 0 &&
                              bd_path_printf(whole, "%.*s.txt", (int)(dot - name), name) == BD_OK;
  return is_like_a_part ? bd_source_like(folder, whole) : NULL;
}

static bd_status check_source(const bd_folder_job *folder, const bd_source *source) {
  const bd_output *output = folder->output;
  if (source->bytes < 0) return bd_fail(BD_ERR_USAGE, "a folder mirrors input files, and %s is not one", source->path);
  BD_CHECK(check_name(source));
  BD_CHECK(check_not_nested(output, source));
  if (source > folder->by_stem && by_stem(source - 1, source) == 0)
    return bd_fail(BD_ERR_USAGE,
                   "%s and %s would have the same output in %s; rename one, or give the folder above them",
                   source[-1].path, source->path, output->path);
  const bd_source *owner = owner_of_part(folder, source);
  if (owner)
    return bd_fail(BD_ERR_USAGE, "%s and a part of %s could have the same output in %s; rename one", source->path,
                   owner->path, output->path);
  bd_path target;
  BD_CHECK(bd_folder_target(target, output, source));
  BD_CHECK(bd_check_files(output, target, bd_check_not_input));
  return bd_file_exists(target) ? bd_check_writable(output, target) : BD_OK;
}

bd_status bd_folder_check_sources(bd_arena *arena, bd_folder_job *folder) {
  const int count = folder->count;
  if (!count) return bd_fail(BD_ERR_USAGE, "a folder mirrors input files, so it needs --input");
  BD_CHECK(BD_NEW(arena, folder->by_stem, count));
  BD_CHECK(BD_NEW(arena, folder->compared, count));
  for (int i = 0; i < count; i++) {
    bd_path name;
    folder->by_stem[i] = folder->sources[i];
    BD_CHECK(visible_name(name, folder->sources[i].name));
    BD_CHECK(bd_arena_printf(arena, &folder->by_stem[i].name, "%s", name));
  }
  qsort(folder->by_stem, count, sizeof(bd_source), by_stem);
  for (int i = 0; i < count; i++) BD_CHECK(check_source(folder, &folder->by_stem[i]));
  bd_path manifest;
  BD_CHECK(bd_path_printf(manifest, "%s/" BD_MANIFEST, folder->output->path));
  return bd_check_not_input(folder->output, manifest);
}
