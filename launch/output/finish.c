/* Turns a sink's streams into the files that the user asked for. */
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

#include "base/json.h"
#include "launch/output/manifest.h"
#include "launch/output/moves.h"
#include "launch/output/sink.h"
#include "launch/parquet/parquet.h"

static const char *lines_ending(const bd_sink *sink) {
  return sink->unmarked_cuts.size ? BD_MARKED_ENDING : bd_stream_endings[BD_LINES];
}

/* Of a part's main file in the workshop. */
static const char *main_ending(const bd_sink *sink) {
  if (sink->output->format == BD_PARQUET) return "parquet";
  return sink->output->format == BD_NPY ? bd_stream_endings[BD_VECTORS] : lines_ending(sink);
}

/* Readers take a folder's columns from its first file, and one with no records would lack the user's. */
static bool has_main_file(const bd_sink *sink, int64_t part) {
  return sink->output->format != BD_PARQUET || sink->output->kind != BD_TO_FOLDER || bd_part(sink, part)->records;
}

static bd_status keep_part_path(bd_arena *arena, const bd_sink *sink, int64_t part, const char *ending,
                                const char **out) {
  bd_path path;
  BD_CHECK(bd_part_path(path, sink, part, ending));
  return bd_arena_printf(arena, out, "%s", path);
}

/* All parts at once, so that they share a schema. */
static bd_status write_parquet(const bd_sink *sink) {
  const bd_output *output = sink->output;
  bd_status status = BD_OK;
  bd_arena arena = {0};
  const bd_parquet_module *parquet;
  bd_parquet_part *parts;
  BD_TRY(bd_parquet_find(&parquet));
  BD_TRY(BD_NEW(&arena, parts, bd_part_count(sink)));
  bd_parquet_table table = {
      .parts = parts, .vectors_offset = BD_NPY_HEADER_BYTES, .width = output->width, .dtype = output->dtype};
  table.example = output->example;
  for (int64_t i = 0; i < bd_part_count(sink); i++) {
    if (!has_main_file(sink, i)) continue;
    bd_parquet_part *part = &parts[table.part_count++];
    BD_TRY(keep_part_path(&arena, sink, i, main_ending(sink), &part->path));
    BD_TRY(keep_part_path(&arena, sink, i, lines_ending(sink), &part->lines_path));
    BD_TRY(keep_part_path(&arena, sink, i, bd_stream_endings[BD_VECTORS], &part->vectors_path));
  }
  status = parquet->write(&table);
done:
  bd_arena_free(&arena);
  return status;
}

typedef struct {
  bd_sink *sink;
  int64_t part;
  bd_path path;     /* of the part's main file */
  bd_text location; /* its folder within the output folder */
  bd_buffer parts;  /* for the receipt */
  bd_moves moves;
} publisher;

/* An earlier part may have been closed hours ago. */
static bd_status check_size(const publisher *p, const char *ending, const char *name, int64_t size) {
  for (int stream = 0; stream < BD_STREAMS; stream++)
    if (strcmp(ending, bd_stream_endings[stream]) == 0 && size != bd_stream_size(bd_part(p->sink, p->part), stream))
      return bd_fail(BD_ERR_IO, "cannot write %s: its file in %s has changed", name, p->sink->workshop.path);
  return BD_OK;
}

/* Plans one of a part's files. With no `ending`, the part has no such file, and one left from before has to go. */
static bd_status plan_file(publisher *p, bd_role role, const char *ending) {
  bd_sink *sink = p->sink;
  bd_path from = "", to, listed;
  BD_CHECK(bd_role_path(to, sink->output, p->path, role));
  if (!*to) return BD_OK;
  if (ending) BD_CHECK(bd_part_path(from, sink, p->part, ending));
  BD_CHECK(bd_receipt_may_create(&sink->replaced, sink->output, to));
  BD_CHECK(bd_moves_add(&p->moves, &sink->workshop, bd_base_name(from), to));
  if (!ending) return BD_OK;
  struct stat info;
  if (stat(from, &info)) return bd_fail_on("write", to);
  BD_CHECK(check_size(p, ending, to, info.st_size));
  BD_CHECK(bd_inherit_access(from, bd_file_exists(to) ? to : sink->old_file));
  BD_CHECK(bd_path_printf(listed, "%.*s%s", (int)p->location.size, p->location.data, bd_base_name(to)));
  bd_buffer_printf(&p->parts, ",\"%s\":", bd_part_file_keys[role].name);
  bd_json_append_string(&p->parts, (bd_text){listed, strlen(listed)});
  bd_buffer_printf(&p->parts, ",\"%s\":%" PRId64, bd_part_file_keys[role].bytes, (int64_t)info.st_size);
  return BD_OK;
}

static bd_status plan_part(publisher *p) {
  const bd_sink *sink = p->sink;
  const bd_yield *part = bd_part(sink, p->part);
  const char *name = sink->target;
  if (bd_part_count(sink) == 1) {
    BD_CHECK(bd_path_printf(p->path, "%s", name));
  } else {
    const char *extension = strrchr(name, '.');
    const int digits = bd_max(5, snprintf(NULL, 0, "%" PRId64, bd_part_count(sink) - 1));
    BD_CHECK(bd_path_printf(p->path, "%.*s.part-%0*" PRId64 "%s", (int)(extension - name), name, digits, p->part,
                            extension));
  }
  bd_buffer_printf(&p->parts, "%s{\"records\":%" PRId64, p->part ? "," : "", part->records);
  BD_CHECK(plan_file(p, BD_IDS_FILE, part->informative_lines ? lines_ending(sink) : NULL));
  BD_CHECK(plan_file(p, BD_ERRORS_FILE, part->bytes[BD_ERRORS] ? bd_stream_endings[BD_ERRORS] : NULL));
  BD_CHECK(plan_file(p, BD_MAIN_FILE, has_main_file(sink, p->part) ? main_ending(sink) : NULL));
  bd_buffer_printf(&p->parts, "}");
  return bd_buffer_status(&p->parts);
}

static bd_status plan_receipt(publisher *p) {
  bd_sink *sink = p->sink;
  bd_path draft, receipt;
  BD_CHECK(bd_part_path(draft, sink, 0, "receipt"));
  BD_CHECK(bd_receipt_path(receipt, sink->target));
  BD_CHECK(bd_receipt_write(sink->output, draft, sink->source, &sink->stamp, sink->input_hash, &sink->counts,
                            p->parts.data));
  return bd_moves_add(&p->moves, &sink->workshop, bd_base_name(draft), receipt);
}

static bd_status plan_removal(const bd_listed_file *file, void *context) {
  publisher *p = context;
  return bd_is_as_listed(file) ? bd_moves_add(&p->moves, &p->sink->workshop, "", file->path) : BD_OK;
}

static bd_status publish(bd_sink *sink) {
  const bd_source *source = sink->source;
  bd_status status = BD_OK;
  publisher p = {.sink = sink, .location = {"", 0}};
  if (source) p.location = (bd_text){source->name, bd_base_name(source->name) - source->name};
  if (sink->replaced.json) BD_TRY(bd_moves_add(&p.moves, &sink->workshop, "", sink->replaced.path));
  BD_TRY(bd_receipt_visit(&sink->replaced, plan_removal, &p));
  for (; p.part < bd_part_count(sink); p.part++) BD_TRY(plan_part(&p));
  if (source) BD_TRY(plan_receipt(&p));
  if (sink->replaced.json) BD_TRY(bd_manifest_withdraw(sink->output));
  BD_TRY(bd_moves_publish(&p.moves, &sink->workshop));
  bd_workshop_close(&sink->workshop, false);
done:
  bd_buffer_free(&p.parts);
  bd_buffer_free(&p.moves.text);
  return status;
}

static bool replaces_rows_in_folder(const bd_sink *sink) {
  const bd_receipt *old = &sink->replaced;
  return *sink->old_file && (!old->json || old->counts.rows > old->counts.skipped);
}

/* In a folder, one file of bad rows among others is a result like any other, but it replaces no good one. */
static bool is_worthless(const bd_sink *sink) {
  return bd_all_skipped(&sink->counts) && (!sink->source || replaces_rows_in_folder(sink));
}

static bd_status refuse_no_rows(const bd_sink *sink, const char *old) {
  return bd_fail(BD_ERR_INPUT, "%s has no rows, so %s is left as it was; remove that for an empty result",
                 sink->source ? sink->source->path : "the input", old);
}

/* An input is mostly empty because whatever made it failed. A file without a receipt is taken to have rows unless it
 * has no bytes, or as many as the new one. */
static bd_status check_empty_result(const bd_sink *sink) {
  if (sink->source) return replaces_rows_in_folder(sink) ? refuse_no_rows(sink, sink->old_file) : BD_OK;
  bd_path path;
  struct stat was, is;
  if (stat(sink->target, &was) || !was.st_size) return BD_OK;
  BD_CHECK(bd_part_path(path, sink, 0, main_ending(sink)));
  if (stat(path, &is)) return bd_fail_on("write", sink->target);
  return was.st_size == is.st_size ? BD_OK : refuse_no_rows(sink, sink->target);
}

static bd_status drop_worthless(bd_sink *sink) {
  bd_path errors;
  char first[BD_MESSAGE_BYTES / 2] = "";
  BD_CHECK(bd_part_path(errors, sink, 0, bd_stream_endings[BD_ERRORS]));
  FILE *file = fopen(errors, "re");
  if (file && fgets(first, sizeof first, file)) first[strcspn(first, "\n")] = '\0';
  if (file) fclose(file);
  sink->holds_work = false;
  return bd_fail(BD_ERR_INPUT, "every row is bad, so %s is %s; the first of %" PRId64 ": %s",
                 *sink->old_file ? sink->old_file : sink->target, *sink->old_file ? "left as it was" : "not written",
                 sink->counts.rows, first);
}

bd_status bd_sink_finish(bd_sink *sink) {
  if (sink->output->kind == BD_TO_STREAM) return bd_close_written(&sink->files[BD_LINES], sink->target);
  if (sink->superseded) return refuse_no_rows(sink, sink->workshop.path);
  BD_CHECK(bd_sink_seal(sink));
  if (is_worthless(sink)) return drop_worthless(sink);
  bd_status status = sink->unmarked_cuts.size ? bd_mark_cuts(sink) : BD_OK;
  if (status == BD_OK && sink->output->format == BD_PARQUET) status = write_parquet(sink);
  if (status == BD_OK && !sink->counts.rows) status = check_empty_result(sink);
  if (status == BD_OK) status = publish(sink);
  if (status == BD_OK) return BD_OK;
  sink->holds_work |= bd_workshop_has(sink->output, sink->target, BD_MOVES);
  BD_CHECK(bd_workshop_check(&sink->workshop)); /* The better reason, if it holds. */
  return status;
}
