/* Paths to the files that they stand for. */
#include <errno.h>
#include <fnmatch.h>
#include <fts.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "launch/input/format.h"
#include "launch/input/watch.h"

/* Why something in a folder is passed over. */
typedef enum { UNKNOWN, OWN, UNDERSCORE, REPEATED, REASONS } reason;

static const char *const reason_words[REASONS] = {
    [UNKNOWN] = "with no known data extension",
    [OWN] = "of bert_dist's own",
    [UNDERSCORE] = "whose name starts with _",
    [REPEATED] = "that the job reads under another name",
};

typedef struct {
  int count;
  const char *example;
} tally;

typedef struct {
  bd_arena *arena;
  bd_buffer sources;
  const struct stat *excluded;
  bool has_stdin;
  void *real_paths; /* tsearch's tree of the files and folders met so far */

  /* Of the folder in hand. */
  size_t name_offset;
  bd_buffer links; /* the paths of those met in it */
  tally passed_over[REASONS];
} listing;

static bd_status cannot_read(const char *path, int error) {
  return bd_fail(BD_ERR_IO, "cannot read %s: %s", path, strerror(error));
}

static bd_status add(listing *list, const char *path, size_t name_offset, const struct stat *info) {
  bd_source source = {.bytes = -1};
  BD_CHECK(bd_arena_printf(list->arena, &source.path, "%s", path));
  source.name = source.path + name_offset;
  if (info && S_ISREG(info->st_mode)) {
    source.bytes = info->st_size;
    source.modified = bd_modified_at(info);
  }
  bd_buffer_append(&list->sources, &source, sizeof source);
  return bd_buffer_status(&list->sources);
}

static int by_text(const void *a, const void *b) { return strcmp(a, b); }

/* It goes by path and not by inode, so that equal files which a tool has made hard links stay several. */
static bd_status meet(listing *list, const char *real_path, const char *below, bool *is_new) {
  char *path;
  if (asprintf(&path, "%s%s", real_path, below) < 0) return bd_fail(BD_ERR_MEMORY, "out of memory for paths");
  char *const *met = tsearch(path, &list->real_paths, by_text);
  *is_new = met && *met == path;
  if (!*is_new) free(path);
  return met ? BD_OK : bd_fail(BD_ERR_MEMORY, "out of memory for paths");
}

static bd_status pass_over(listing *list, reason why, const char *path) {
  tally *passed = &list->passed_over[why];
  return passed->count++ ? BD_OK : bd_arena_printf(list->arena, &passed->example, "%s", path);
}

/* What a job writes beside its results. It looks like data, and would repeat their rows. */
static bool is_side_file(const FTSENT *entry, const char *name) {
  bd_path journal;
  if (entry->fts_info == FTS_D)
    return fnmatch("*.partial", name, 0) == 0 && bd_path_printf(journal, "%s/journal", entry->fts_path) == BD_OK &&
           bd_file_exists(journal);
  if (entry->fts_info != FTS_F) return false;
  return fnmatch("@(_manifest.json|*.npy.ids.jsonl|*.@(npy|jsonl|parquet).errors.jsonl)", name, FNM_EXTMATCH) == 0 ||
         (fnmatch("*.@(json|jsonl|txt)", name, FNM_EXTMATCH) == 0 &&
          bd_file_opens_with(entry->fts_path, BD_STATS_OPENING));
}

static bool is_excluded(const listing *list, const struct stat *info) {
  return list->excluded && info->st_dev == list->excluded->st_dev && info->st_ino == list->excluded->st_ino;
}

/* Rows would be lost with a file like a.jsonl.bz2, unless it has been unpacked beside itself. */
static bd_status pass_over_unknown(listing *list, const char *path) {
  const int length = bd_unpacked_name_length(path);
  bd_path unpacked;
  BD_CHECK(bd_path_printf(unpacked, "%.*s", length, path));
  if (!length || bd_file_exists(unpacked)) return pass_over(list, UNKNOWN, path);
  return bd_fail(BD_ERR_INPUT, "%s is compressed as %s, and only gzip and zstd are read; unpack it", path,
                 path + length);
}

typedef struct {
  const char *path;
  bd_path real_path;
  bool is_link; /* and not the folder that was given */
} walk_root;

/* Sets `*enters` for a folder that is to be read. */
static bd_status visit(listing *list, const walk_root *root, const FTSENT *entry, bool *enters) {
  const int kind = entry->fts_info;
  const char *path = entry->fts_path, *name = bd_base_name(path);
  if (root->is_link || entry->fts_level != FTS_ROOTLEVEL) {
    if (name[0] == '.') return BD_OK;
    if (kind == FTS_D && is_excluded(list, entry->fts_statp)) {
      bd_notice("%s is the output, so nothing in it is read", path);
      return BD_OK;
    }
    if (is_side_file(entry, name)) return pass_over(list, OWN, path);
    if (name[0] == '_') return pass_over(list, UNDERSCORE, path);
  }
  if (kind == FTS_DNR || kind == FTS_ERR || kind == FTS_NS) return cannot_read(path, entry->fts_errno);
  if (kind == FTS_SL) {
    const char *link;
    BD_CHECK(bd_arena_printf(list->arena, &link, "%s", path));
    bd_buffer_append(&list->links, &link, sizeof link);
    return bd_buffer_status(&list->links);
  }
  if (kind != FTS_D && (kind != FTS_F || !bd_input_format_of(name))) return pass_over_unknown(list, path);

  bool is_new;
  BD_CHECK(meet(list, root->real_path, entry->fts_level == FTS_ROOTLEVEL ? "" : path + strlen(root->path), &is_new));
  if (!is_new) return pass_over(list, REPEATED, path);
  *enters = kind == FTS_D;
  return *enters ? BD_OK : add(list, path, list->name_offset, entry->fts_statp);
}

/* Follows no link but `path` itself. */
static bd_status walk(listing *list, const char *path, bool is_link) {
  bd_status status = BD_OK;
  walk_root root = {.path = path, .is_link = is_link};
  if (!realpath(path, root.real_path)) {
    if (errno != ENOENT && errno != ELOOP) return cannot_read(path, errno);
    if (!bd_input_format_of(path)) return pass_over(list, UNKNOWN, path);
    return bd_fail(BD_ERR_IO, "cannot read %s: it is a link to a missing file", path);
  }
  FTS *tree = fts_open((char *const[]){(char *)path, NULL}, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
  if (!tree) return cannot_read(path, errno);
  for (FTSENT *entry; (entry = fts_read(tree));) {
    bool enters = false;
    if (entry->fts_info == FTS_DP) continue;
    BD_TRY(visit(list, &root, entry, &enters));
    if (!enters) fts_set(tree, entry, FTS_SKIP);
  }
  if (errno) status = cannot_read(path, errno);
done:
  fts_close(tree);
  return status;
}

static int by_path(const void *a, const void *b) { return strcmp(*(const char *const *)a, *(const char *const *)b); }

/* Links come last and in order, so a file keeps its own name if it can, and the same name on every host. */
static bd_status walk_with_links(listing *list, const char *folder) {
  list->links.size = 0;
  BD_CHECK(walk(list, folder, false));
  for (size_t next = 0, sorted = 0; next < list->links.size; next += sizeof(char *)) {
    if (next == sorted) {
      sorted = list->links.size;
      qsort(list->links.data + next, (sorted - next) / sizeof(char *), sizeof(char *), by_path);
    }
    BD_CHECK(walk(list, *(const char **)(list->links.data + next), true));
  }
  return BD_OK;
}

static int by_name(const void *a, const void *b) {
  return strcmp(((const bd_source *)a)->name, ((const bd_source *)b)->name);
}

/* A README.txt or a metadata.json looks like any other data. */
static void announce_mixture(const char *folder, const bd_source *sources, size_t count) {
  const bd_input_format *first = bd_input_format_of(sources->name);
  for (size_t i = 1; i < count; i++) {
    if (bd_input_format_of(sources[i].name) == first) continue;
    bd_notice("%s: files of several formats are read as rows, such as %s and %s", folder, sources->name,
              sources[i].name);
    return;
  }
}

static bd_status add_folder(listing *list, const char *given) {
  size_t length = strlen(given);
  while (length > 1 && given[length - 1] == '/') length--;
  const char *folder;
  BD_CHECK(bd_arena_printf(list->arena, &folder, "%.*s", (int)length, given));
  const size_t before = list->sources.size;
  list->name_offset = length + (folder[length - 1] != '/');
  memset(list->passed_over, 0, sizeof list->passed_over);
  BD_CHECK(walk_with_links(list, folder));

  const size_t count = (list->sources.size - before) / sizeof(bd_source);
  if (!count && !(before && list->passed_over[REPEATED].count)) {
    bd_set_error("the folder %s has no .txt, .jsonl, .json, .csv, .tsv or .parquet files", folder);
    const char *example =
        list->passed_over[UNKNOWN].count ? list->passed_over[UNKNOWN].example : list->passed_over[UNDERSCORE].example;
    if (example) bd_set_error("%s; give its others by name, such as %s", bd_error(), example);
    return BD_ERR_INPUT;
  }
  for (reason why = 0; why < REASONS; why++) {
    const tally *passed = &list->passed_over[why];
    if (passed->count)
      bd_notice("%s: passed over %d %s %s, such as %s", folder, passed->count,
                passed->count > 1 ? "files or folders" : "file or folder", reason_words[why], passed->example);
  }
  if (!count) return BD_OK;
  bd_source *added = (bd_source *)(list->sources.data + before);
  qsort(added, count, sizeof *added, by_name);
  announce_mixture(folder, added, count);
  return BD_OK;
}

static bd_status add_path(listing *list, const char *path) {
  if (strcmp(path, "-") == 0) {
    if (list->has_stdin) return bd_fail(BD_ERR_USAGE, "--input - is given twice, but standard input is read once");
    list->has_stdin = true;
    return add(list, path, 0, NULL);
  }
  struct stat info;
  if (stat(path, &info)) return cannot_read(path, errno);
  if (S_ISDIR(info.st_mode) && is_excluded(list, &info))
    return bd_fail(BD_ERR_USAGE, "%s is also an input; give the output a folder of its own", path);
  if (S_ISDIR(info.st_mode)) return add_folder(list, path);
  bd_path real_path;
  bool is_new = true;
  if (realpath(path, real_path)) BD_CHECK(meet(list, real_path, "", &is_new));
  if (!is_new) bd_notice("%s is among the inputs more than once, and is read each time that it is named", path);
  return add(list, path, bd_base_name(path) - path, &info);
}

bd_status bd_list_sources(bd_arena *arena, const char *const *paths, int path_count, const char *excluded,
                          bd_source **sources, int *count) {
  bd_status status = BD_OK;
  struct stat output;
  listing list = {.arena = arena, .excluded = excluded && stat(excluded, &output) == 0 ? &output : NULL};
  for (int i = 0; i < path_count; i++) BD_TRY(add_path(&list, paths[i]));
  *count = list.sources.size / sizeof(bd_source);
  BD_TRY(BD_NEW(arena, *sources, *count));
  if (list.sources.data) memcpy(*sources, list.sources.data, list.sources.size);
done:
  tdestroy(list.real_paths, free);
  bd_buffer_free(&list.links);
  bd_buffer_free(&list.sources);
  return status;
}
